//! The gRPC server: its listening port, its threads and its graceful shutdown.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, select_all};
use nereid_backend::spawn_thread;
use nereid_engine::Engine;
use nereid_status::{Error, Result};
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::bind::bind;
use crate::connection::ConnectionServer;
use crate::router::Router;
use crate::{AccessRules, TlsCredentials};

/// The pause after a failure to accept, which would repeat at once if the process has run out of descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(10);

/// The settings of a gRPC [`Server`].
pub struct Options {
    /// The server's id, which the old API puts in every response.
    pub server_id: String,
    pub host: String,
    /// A second address to listen on at the same port. It is skipped if the machine does not have it.
    pub optional_host: Option<String>,
    pub port: u16,
    pub reuse_port: bool,
    pub threads: usize,
    pub max_message_bytes: usize,
    /// Whether replies are compressed for callers who accept that.
    pub compresses: bool,
    pub keepalive_time: Duration,
    pub keepalive_timeout: Duration,
    pub max_connection_age: Option<Duration>,
    pub max_connection_age_grace: Option<Duration>,
    pub tls: Option<TlsCredentials>,
    pub access: AccessRules,
    pub max_connections: usize,
    pub max_calls_per_connection: u32,
    /// How long a connection may take to make its first call.
    pub header_timeout: Duration,
    /// How long a message may take to arrive once it has begun, and how long a client may leave a reply unread.
    pub body_timeout: Duration,
}

/// Tells calls that would never end by themselves that the server is shutting down.
#[derive(Clone)]
pub(crate) struct ShutdownSignal(watch::Receiver<bool>);

impl ShutdownSignal {
    pub(crate) fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn begun(mut self) {
        let _ = self.0.wait_for(|&closing| closing).await;
    }

    /// The result of `work`, or `None` if the shutdown begins while it waits.
    pub(crate) async fn unless_begun<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.clone().begun() => None,
        }
    }
}

/// A running gRPC server. Dropping it closes every connection at once.
pub struct Server {
    address: SocketAddr,
    closing: watch::Sender<bool>,
}

impl Server {
    /// Starts the server, and returns once it listens. `on_end` is called when it and all its connections have closed.
    pub fn start(engine: Arc<Engine>, options: Options, on_end: impl FnOnce() + Send + 'static) -> Result<Self> {
        let (closing, signal) = watch::channel(false);
        let shutdown = ShutdownSignal(signal.clone());
        let router = Router::new(engine, &options, shutdown.clone())?;
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(options.threads)
            .thread_name("nereid-grpc")
            .enable_all()
            .build()
            .map_err(|error| Error::internal(format!("cannot start the gRPC threads: {error}")))?;
        let (listeners, address) = runtime.block_on(async { bind(&options) })?;
        let serving = serve(listeners, ConnectionServer::new(router, options, shutdown.clone())?, shutdown);
        let mut dropped = signal;
        spawn_thread("nereid-accept", move || {
            runtime.block_on(async {
                tokio::select! {
                    () = serving => {}
                    _ = dropped.wait_for(|_| false) => {}
                }
            });
            drop(runtime);
            on_end();
        })?;
        Ok(Self { address, closing })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Stops accepting, and lets the calls in flight finish.
    pub fn drain(&self) {
        self.closing.send_replace(true);
    }
}

/// Accepts connections until the shutdown begins, and then waits for them to close.
async fn serve(listeners: Vec<TcpListener>, server: ConnectionServer, shutdown: ShutdownSignal) {
    let server = Arc::new(server);
    let accepted = |listener: TcpListener| stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
    let mut incoming = select_all(listeners.into_iter().map(accepted));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = shutdown.clone().begun() => break,
            Some(_) = connections.join_next() => {}
            Some(accepted) = incoming.next() => match accepted {
                Ok((stream, _)) => drop(connections.spawn(Arc::clone(&server).serve(stream))),
                Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
            },
        }
    }
    drop(incoming);
    while connections.join_next().await.is_some() {}
}

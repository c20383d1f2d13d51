//! The gRPC server: its listening port, its threads and its graceful shutdown.

use std::error::Error as StdError;
use std::future::ready;
use std::iter;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::select_all;
use futures_util::{FutureExt, TryStreamExt};
use nereid_backend::spawn_thread;
use nereid_engine::Engine;
use nereid_status::{Error, Result};
use tokio::runtime;
use tokio::sync::watch;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{self, Certificate, Identity, ServerTlsConfig};
use tower::service_fn;

use crate::AccessRules;
use crate::bind::bind;
use crate::connection::ConnectionLimiter;
use crate::router::Router;

// HTTP/2 windows and frames are large enough that an image neither waits for flow control nor takes hundreds of frames.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;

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

/// The server's TLS credentials, as PEM text.
pub struct TlsCredentials {
    pub certificate: String,
    pub key: String,
    /// The CA certificate for mutual TLS. If it is set, clients must present a certificate that it signed.
    pub client_root: Option<String>,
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
        let router = Router::new(engine, &options, ShutdownSignal(signal.clone()))?;
        let transport = configure(&options)?;
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(options.threads)
            .thread_name("nereid-grpc")
            .enable_all()
            .build()
            .map_err(|error| Error::internal(format!("cannot start the gRPC threads: {error}")))?;
        let (listeners, address) = runtime.block_on(async { bind(&options) })?;

        let service = service_fn(move |call| Arc::clone(&router).call(call));
        let incoming = select_all(listeners.into_iter().map(|it| TcpIncoming::from(it).with_nodelay(Some(true))));
        let limiter = ConnectionLimiter::new(options.max_connections, options.header_timeout);
        let admitted = incoming.map_ok(move |stream| limiter.admit(stream).map(Ok)).try_buffer_unordered(usize::MAX);
        let incoming = admitted.try_filter_map(|connection| ready(Ok(connection)));
        let serving = transport.serve_with_incoming_shutdown(service, incoming, ShutdownSignal(signal.clone()).begun());
        let mut dropped = signal;
        spawn_thread("nereid-accept", move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = serving => {}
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

fn configure(options: &Options) -> Result<transport::Server> {
    let mut server = transport::Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(options.max_calls_per_connection)
        // By default, a caller who cancels 20 calls at once loses the connection, and its other calls with it.
        .http2_max_pending_accept_reset_streams(Some(options.max_calls_per_connection as usize))
        .http2_keepalive_interval(Some(options.keepalive_time))
        .http2_keepalive_timeout(Some(options.keepalive_timeout));
    if let Some(age) = options.max_connection_age {
        server = server.max_connection_age(age);
    }
    if let Some(grace) = options.max_connection_age_grace {
        server = server.max_connection_age_grace(grace);
    }
    let Some(TlsCredentials { certificate, key, client_root }) = &options.tls else { return Ok(server) };
    let mut tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
    if let Some(root) = client_root {
        tls = tls.client_ca_root(Certificate::from_pem(root));
    }
    server.tls_config(tls).map_err(|error| {
        let cause = iter::successors(Some(&error as &dyn StdError), |&error| error.source()).last();
        let fix = "each must be PEM, and the key must be unencrypted and belong to the certificate";
        Error::invalid(format!("gRPC cannot use these TLS files: {}; {fix}", cause.unwrap_or(&error)))
    })
}

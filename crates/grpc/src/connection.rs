//! One HTTP/2 connection, from its admission to its close.
//!
//! One task moves the connection's frames, and starts a task for each call. Another supervises it, so that the timers
//! are not polled again for each frame.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use h2::{Ping, PingPong};
use nereid_status::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;

use crate::router::Router;
use crate::server::ShutdownSignal;
use crate::{Options, TlsCredentials, call, wait_until};

// HTTP/2 windows and frames are large enough that an image neither waits for flow control nor takes hundreds of frames.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// A call's next chunk is not taken while this many bytes of it wait to be sent.
const MAX_UNSENT_BYTES: usize = 400 << 10;

/// How many connections over the limit are kept briefly, to get an error that says why, or a health check's answer.
const MAX_OVER_LIMIT: usize = 256;
const OVER_LIMIT_LIFETIME: Duration = Duration::from_secs(1);

/// The state that a connection shares with its calls and its supervisor.
#[derive(Default)]
pub(crate) struct Connection {
    pub(crate) is_over_limit: bool,
    /// When a call's headers or data last arrived. `None` before the first call.
    last_heard: Mutex<Option<Instant>>,
    is_draining: AtomicBool,
    frames_task: AtomicWaker,
    closed: Notify,
}

impl Connection {
    /// Closes the connection, which ends all of its calls.
    pub(crate) fn close(&self) {
        self.closed.notify_one();
    }

    /// Records that the client has sent something, which puts off the next keepalive ping.
    pub(crate) fn mark_heard(&self) {
        *self.last_heard.lock() = Some(Instant::now());
    }

    /// Asks the client to make no more calls. The connection closes once those in flight have ended.
    fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        self.frames_task.wake();
    }
}

/// Serves the connections of one port: up to `--max-connections`, and a few more for a short time.
pub(crate) struct ConnectionServer {
    router: Arc<Router>,
    options: Options,
    shutdown: ShutdownSignal,
    tls: Option<TlsAcceptor>,
    permits: Semaphore,
    over_limit_permits: Semaphore,
}

impl ConnectionServer {
    pub(crate) fn new(router: Router, options: Options, shutdown: ShutdownSignal) -> Result<Self> {
        Ok(Self {
            router: Arc::new(router),
            tls: options.tls.as_ref().map(TlsCredentials::acceptor).transpose()?,
            permits: Semaphore::new(options.max_connections),
            over_limit_permits: Semaphore::new(MAX_OVER_LIMIT),
            options,
            shutdown,
        })
    }

    /// Serves a connection until it closes.
    pub(crate) async fn serve(self: Arc<Self>, stream: TcpStream) {
        let permit = self.permits.try_acquire();
        let connection = Arc::new(Connection { is_over_limit: permit.is_err(), ..Connection::default() });
        let Ok(_permit) = permit.or_else(|_| self.over_limit_permits.try_acquire()) else { return };
        tokio::select! {
            _ = self.open(stream, &connection) => {}
            () = self.expiry(&connection) => {}
            () = self.retire(&connection) => {}
            () = connection.closed.notified() => {}
        }
    }

    /// Waits for the client to speak, and goes through the TLS handshake. A shutdown waits for neither, since a load
    /// balancer's probe may stay silent.
    async fn open(&self, stream: TcpStream, connection: &Arc<Connection>) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        if let Some(tls) = &self.tls {
            let stream = self.shutdown.unless_begun(tls.accept(stream)).await?.ok()?;
            return self.run(stream, connection).await;
        }
        self.shutdown.unless_begun(stream.peek(&mut [0])).await?.ok()?;
        self.run(stream, connection).await
    }

    /// Runs HTTP/2 until the connection ends, or a keepalive ping goes unanswered.
    async fn run(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: &Arc<Connection>,
    ) -> Option<()> {
        let max_calls = self.options.max_calls_per_connection;
        let handshake = h2::server::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_send_buffer_size(MAX_UNSENT_BYTES)
            .max_concurrent_streams(max_calls)
            // By default, a caller who cancels 20 calls at once loses the connection, and its other calls with it.
            .max_pending_accept_reset_streams(max_calls as usize)
            .handshake(stream);
        let mut http2 = handshake.await.ok()?;
        let pings = http2.ping_pong()?;
        let router = Arc::clone(&self.router);
        let shared = Arc::clone(connection);
        // Dropping the set ends its task, which closes the socket.
        let mut frames_task = JoinSet::new();
        frames_task.spawn(poll_fn(move |context| {
            shared.frames_task.register(context.waker());
            if shared.is_draining.load(Relaxed) {
                http2.graceful_shutdown();
            }
            while let Some(Ok((request, responder))) = ready!(http2.poll_accept(context)) {
                shared.mark_heard();
                tokio::spawn(call::serve(Arc::clone(&router), Arc::clone(&shared), request, responder));
            }
            Poll::Ready(())
        }));
        tokio::select! {
            _ = frames_task.join_next() => {}
            () = self.keep_alive(pings, connection) => {}
        }
        Some(())
    }

    /// Pings the client whenever it has been silent for the keepalive time, and returns if it does not answer.
    async fn keep_alive(&self, mut pings: PingPong, connection: &Connection) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + self.options.keepalive_time).await;
            let heard = connection.last_heard.lock().filter(|&heard| heard > since);
            if heard.is_none() && timeout(self.options.keepalive_timeout, pings.ping(Ping::opaque())).await.is_err() {
                return;
            }
            since = heard.unwrap_or_else(Instant::now);
        }
    }

    /// Returns when a connection over the limit has had its time, or another has made no call in time.
    async fn expiry(&self, connection: &Connection) {
        sleep(if connection.is_over_limit { OVER_LIMIT_LIFETIME } else { self.options.header_timeout }).await;
        if !connection.is_over_limit && connection.last_heard.lock().is_some() {
            pending().await
        }
    }

    /// Drains the connection at a shutdown, or at its maximum age. Returns when the grace after that age is over.
    async fn retire(&self, connection: &Connection) {
        let Options { max_connection_age: age, max_connection_age_grace: grace, .. } = self.options;
        let retirement = age.map(|age| Instant::now() + age);
        let drain = async {
            self.shutdown.unless_begun(wait_until(retirement)).await;
            connection.drain();
        };
        tokio::join!(drain, wait_until(retirement.zip(grace).map(|(time, grace)| time + grace)));
    }
}

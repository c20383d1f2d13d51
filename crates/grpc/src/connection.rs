//! Limits the number of connections, and closes those that never make a call.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep};
use tonic::transport::server::Connected;

/// How many connections over the limit are kept briefly, to get an error that says why, or a health check's answer.
const MAX_OVER_LIMIT: usize = 256;
const OVER_LIMIT_LIFETIME: Duration = Duration::from_secs(1);

/// Admits connections up to `--max-connections`, and a few more for a short time.
pub(crate) struct ConnectionLimiter {
    permits: Arc<Semaphore>,
    over_limit_permits: Arc<Semaphore>,
    first_call_timeout: Duration,
}

/// Whether a connection is within the connection limit. Each call finds it among its request's extensions.
#[derive(Clone)]
pub(crate) enum ConnectionAdmission {
    WithinLimit(Arc<ConnectionState>),
    OverLimit,
}

/// The state that a connection within the limit shares with its calls.
#[derive(Default)]
pub(crate) struct ConnectionState {
    pub(crate) has_called: AtomicBool,
    is_closed: AtomicBool,
    task: AtomicWaker,
}

impl ConnectionAdmission {
    /// Closes the connection, which ends all of its calls.
    pub(crate) fn close(&self) {
        if let Self::WithinLimit(state) = self {
            state.is_closed.store(true, Relaxed);
            state.task.wake();
        }
    }

    /// Passes on the outcome of a read or write, but fails one that would wait on a connection that has been closed.
    fn unless_closed<T>(&self, outcome: Poll<io::Result<T>>, context: &Context) -> Poll<io::Result<T>> {
        if outcome.is_pending()
            && let Self::WithinLimit(state) = self
        {
            state.task.register(context.waker());
            if state.is_closed.load(Relaxed) {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
        }
        outcome
    }
}

/// An accepted TCP connection, which holds a permit of the [`ConnectionLimiter`].
pub(crate) struct Connection {
    stream: TcpStream,
    admission: ConnectionAdmission,
    deadline: Option<Pin<Box<Sleep>>>,
    _permit: OwnedSemaphorePermit,
}

impl ConnectionLimiter {
    /// `first_call_timeout` is how long a connection may take to make its first call.
    pub(crate) fn new(max_connections: usize, first_call_timeout: Duration) -> Self {
        let [permits, over_limit_permits] =
            [max_connections, MAX_OVER_LIMIT].map(|count| Arc::new(Semaphore::new(count)));
        Self { permits, over_limit_permits, first_call_timeout }
    }

    /// Resolves to the connection once its peer has sent a byte, or to `None` if it is refused or times out. At
    /// shutdown, tonic would wait for a silent connection, such as a load balancer's probe.
    pub(crate) fn admit(&self, stream: TcpStream) -> impl Future<Output = Option<Connection>> + use<> {
        let take = |permits: &Arc<Semaphore>| Arc::clone(permits).try_acquire_owned().ok();
        let within_limit = take(&self.permits)
            .map(|permit| (permit, ConnectionAdmission::WithinLimit(Arc::default()), self.first_call_timeout));
        let admitted = within_limit
            .or_else(|| Some((take(&self.over_limit_permits)?, ConnectionAdmission::OverLimit, OVER_LIMIT_LIFETIME)));
        async move {
            let (_permit, admission, first_call_timeout) = admitted?;
            let mut deadline = Box::pin(sleep(first_call_timeout));
            let mut first = [0];
            tokio::select! {
                // An error can be ignored here, since the first read gets it again.
                _ = stream.peek(&mut first) => {}
                () = &mut deadline => return None,
            }
            Some(Connection { stream, admission, deadline: Some(deadline), _permit })
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = ConnectionAdmission;

    fn connect_info(&self) -> ConnectionAdmission {
        self.admission.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, to: &mut ReadBuf) -> Poll<io::Result<()>> {
        if matches!(&self.admission, ConnectionAdmission::WithinLimit(state) if state.has_called.load(Relaxed)) {
            self.deadline = None;
        }
        if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(context).is_ready()) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        let read = Pin::new(&mut self.stream).poll_read(context, to);
        self.admission.unless_closed(read, context)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.admission.unless_closed(written, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.admission.unless_closed(written, context)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

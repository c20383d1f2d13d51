//! An accepted connection: counted, and cut if it never makes a call.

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

/// So many connections past the limit are kept for a moment, to be told why and to answer health checks.
const MAX_SURPLUS: usize = 256;
const SURPLUS_LIFE: Duration = Duration::from_secs(1);

pub(crate) struct Doorway {
    seats: Arc<Semaphore>,
    surplus_seats: Arc<Semaphore>,
    patience: Duration,
}

/// What each call knows of its connection.
#[derive(Clone)]
pub(crate) enum Standing {
    Seated(Arc<ConnectionState>),
    Surplus,
}

#[derive(Default)]
pub(crate) struct ConnectionState {
    pub(crate) has_called: AtomicBool,
    is_closed: AtomicBool,
    task: AtomicWaker,
}

impl Standing {
    /// Ends the connection, with all its calls.
    pub(crate) fn close(&self) {
        if let Self::Seated(state) = self {
            state.is_closed.store(true, Relaxed);
            state.task.wake();
        }
    }

    /// Passes on the outcome of a read or write, but fails one that would wait on a connection that has been closed.
    fn unless_closed<T>(&self, outcome: Poll<io::Result<T>>, context: &Context) -> Poll<io::Result<T>> {
        if let (Poll::Pending, Self::Seated(state)) = (&outcome, self) {
            state.task.register(context.waker());
            if state.is_closed.load(Relaxed) {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
        }
        outcome
    }
}

pub(crate) struct Connection {
    stream: TcpStream,
    standing: Standing,
    deadline: Option<Pin<Box<Sleep>>>,
    _seat: OwnedSemaphorePermit,
}

impl Doorway {
    /// `patience` is how long a connection may take to make its first call.
    pub(crate) fn new(max_connections: usize, patience: Duration) -> Self {
        let [seats, surplus_seats] = [max_connections, MAX_SURPLUS].map(|count| Arc::new(Semaphore::new(count)));
        Self { seats, surplus_seats, patience }
    }

    /// Gives the connection once its peer has spoken. tonic would wait at shutdown for one that has said nothing,
    /// such as a load balancer's probe.
    pub(crate) fn admit(&self, stream: TcpStream) -> impl Future<Output = Option<Connection>> + use<> {
        let take = |seats: &Arc<Semaphore>| Arc::clone(seats).try_acquire_owned().ok();
        let seated = take(&self.seats).map(|seat| (seat, Standing::Seated(Arc::default()), self.patience));
        let place = seated.or_else(|| Some((take(&self.surplus_seats)?, Standing::Surplus, SURPLUS_LIFE)));
        async move {
            let (_seat, standing, patience) = place?;
            let (mut deadline, mut first) = (Box::pin(sleep(patience)), [0]);
            tokio::select! {
                // Any error is met again by the first read.
                _ = stream.peek(&mut first) => {}
                () = &mut deadline => return None,
            }
            Some(Connection { stream, standing, deadline: Some(deadline), _seat })
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = Standing;

    fn connect_info(&self) -> Standing {
        self.standing.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, to: &mut ReadBuf) -> Poll<io::Result<()>> {
        if matches!(&self.standing, Standing::Seated(state) if state.has_called.load(Relaxed)) {
            self.deadline = None;
        }
        if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(context).is_ready()) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        let read = Pin::new(&mut self.stream).poll_read(context, to);
        self.standing.unless_closed(read, context)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.standing.unless_closed(written, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.standing.unless_closed(written, context)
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

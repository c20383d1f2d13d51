//! A call's response body. It counts towards the limit on unread response bytes, and is dropped if the client stalls.
//!
//! Detecting a stall takes a separate task, since the body is polled only while the connection can send.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::Frame;
use nereid_engine::{Engine, MIN_COUNTED_RESPONSE_BYTES, ResponseReservation};
use nereid_status::name_options;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Status;
use tonic::body::Body;

use crate::connection::Connection;

/// A large reply is sent as copied chunks of this size. The connection keeps the last chunk until the client reads it,
/// and a slice would keep the whole reply in memory.
const CHUNK_BYTES: usize = 256 << 10;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A client has stalled if it reads under a hundredth of its pending reply in this time, as in `ts/api/http/stalls.ts`.
const STALL_TIME: Duration = Duration::from_secs(1);
/// The stall time when other requests need only the stream's model, and not its memory. It is longer because buffers
/// hide a steady reader's progress for megabytes at a time.
const STREAM_STALL_TIME: Duration = Duration::from_secs(10);
const PROGRESS_DIVISOR: usize = 100;

/// A request to a decoupled model, for as long as it may send responses.
pub(crate) struct DecoupledRequestProgress {
    model: String,
    pub(crate) has_begun: AtomicBool,
}

/// The live requests to decoupled models on one stream.
#[derive(Clone, Default)]
pub(crate) struct DecoupledRequests(Arc<Mutex<Vec<Weak<DecoupledRequestProgress>>>>);

impl DecoupledRequests {
    pub(crate) fn add(&self, model: String) -> Arc<DecoupledRequestProgress> {
        let request = Arc::new(DecoupledRequestProgress { model, has_begun: false.into() });
        let mut requests = self.0.lock();
        requests.retain(|request| request.strong_count() > 0);
        requests.push(Arc::downgrade(&request));
        request
    }

    /// Whether one of these requests is running on a model for which another caller's request is queued.
    fn block_others(&self, engine: &Engine) -> bool {
        let requests: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        let (running, waiting): (Vec<_>, Vec<_>) = requests.iter().partition(|it| it.has_begun.load(Relaxed));
        let own = |model: &str| waiting.iter().filter(|it| it.model == model).count();
        running.iter().any(|it| engine.waiting_for(&it.model) > own(&it.model))
    }
}

/// A response body that counts its unread bytes, and is dropped if the client stalls.
pub(crate) struct StallWatchedBody(Arc<SharedBodyState>);

/// The client that a response body is being sent to.
pub(crate) struct ClientStallContext {
    pub(crate) connection: Arc<Connection>,
    pub(crate) decoupled: Option<DecoupledRequests>,
    /// How long the client may go without reading anything.
    pub(crate) timeout: Duration,
}

/// What a response body shares with its chunks and with the task that watches for stalls.
struct SharedBodyState {
    engine: Arc<Engine>,
    client: ClientStallContext,
    /// The counted chunks that the connection has taken and not written.
    buffered_chunks: AtomicUsize,
    state: Mutex<SendState>,
}

/// How far a response body has been sent.
#[derive(Default)]
struct SendState {
    body: Body,
    /// The unsent part of a large reply, and its share of the response budget.
    rest: Option<(Bytes, ResponseReservation)>,
    /// The error to send in place of a body that was dropped, until it has been sent.
    failure: Option<Status>,
    /// Set while the body waits for a model. `None` while it waits for the client to read.
    waker: Option<Waker>,
    sent_bytes: usize,
    has_watcher: bool,
    deadline_timer: Option<JoinHandle<()>>,
}

/// Response bytes that count as unread until the connection drops them.
struct CountedChunk {
    data: Bytes,
    shared: Arc<SharedBodyState>,
    _reservation: ResponseReservation,
}

impl AsRef<[u8]> for CountedChunk {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for CountedChunk {
    fn drop(&mut self) {
        self.shared.buffered_chunks.fetch_sub(1, Relaxed);
    }
}

impl StallWatchedBody {
    pub(crate) fn wrap(body: Body, engine: Arc<Engine>, client: ClientStallContext, deadline: Option<Instant>) -> Body {
        let state = Mutex::new(SendState { body, ..SendState::default() });
        let shared = Arc::new(SharedBodyState { engine, client, buffered_chunks: 0.into(), state });
        shared.state.lock().deadline_timer = deadline.map(|at| tokio::spawn(expire(Arc::downgrade(&shared), at)));
        Body::new(Self(shared))
    }

    fn count(&self, data: Bytes) -> Bytes {
        if data.len() < MIN_COUNTED_RESPONSE_BYTES {
            return data;
        }
        let _reservation = self.0.engine.shared.responses.count(data.len());
        self.0.buffered_chunks.fetch_add(1, Relaxed);
        Bytes::from_owner(CountedChunk { data, shared: Arc::clone(&self.0), _reservation })
    }
}

impl http_body::Body for StallWatchedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let mut state = self.0.state.lock();
        if let Some(failure) = state.failure.take() {
            let mut trailers = HeaderMap::new();
            return Poll::Ready(Some(failure.add_header(&mut trailers).map(|()| Frame::trailers(trailers))));
        }
        let chunk = match state.rest.take() {
            Some((rest, reservation)) => state.split(rest, reservation),
            None => match Pin::new(&mut state.body).poll_frame(context).map_ok(Frame::into_data) {
                Poll::Ready(Some(Ok(Ok(data)))) if data.len() <= CHUNK_BYTES => data,
                Poll::Ready(Some(Ok(Ok(data)))) => {
                    let reservation = self.0.engine.shared.responses.count(data.len());
                    state.split(data, reservation)
                }
                Poll::Ready(Some(Ok(Err(trailers)))) => return Poll::Ready(Some(Ok(trailers))),
                Poll::Ready(Some(Err(status))) => return Poll::Ready(Some(Err(status))),
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Pending => {
                    state.waker = Some(context.waker().clone());
                    return Poll::Pending;
                }
            },
        };
        state.sent_bytes += chunk.len();
        state.waker = None;
        if !state.has_watcher {
            state.has_watcher = true;
            tokio::spawn(watch(Arc::downgrade(&self.0), state.sent_bytes));
        }
        Poll::Ready(Some(Ok(Frame::data(self.count(chunk)))))
    }

    /// A call that is refused at once must be answered in a single frame.
    fn is_end_stream(&self) -> bool {
        let state = self.0.state.lock();
        state.body.is_end_stream() && state.rest.is_none() && state.failure.is_none()
    }
}

/// Drops the inner body, so that a chunk which outlives the call does not keep the call's requests alive.
impl Drop for StallWatchedBody {
    fn drop(&mut self) {
        self.0.state.lock().drop_body();
    }
}

impl SendState {
    /// Returns the next chunk of a reply, and keeps the remainder in `rest`.
    fn split(&mut self, mut reply: Bytes, reservation: ResponseReservation) -> Bytes {
        let chunk = Bytes::copy_from_slice(&reply[..CHUNK_BYTES.min(reply.len())]);
        reply.advance(chunk.len());
        self.rest = (!reply.is_empty()).then_some((reply, reservation));
        chunk
    }

    /// Drops the rest of the response, which cancels the call's requests.
    fn drop_body(&mut self) {
        self.body = Body::empty();
        self.rest = None;
        self.deadline_timer.take().iter().for_each(JoinHandle::abort);
    }

    /// Ends the call with `DEADLINE_EXCEEDED`.
    fn time_out(&mut self, problem: impl Into<String>) {
        self.drop_body();
        self.failure = Some(Status::deadline_exceeded(problem));
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

async fn expire(shared: Weak<SharedBodyState>, deadline: Instant) {
    sleep_until(deadline).await;
    if let Some(shared) = shared.upgrade() {
        shared.state.lock().time_out("Deadline Exceeded");
    }
}

/// Checks periodically whether the client has stalled, and fails the call if so. It ends once nothing waits to be read.
async fn watch(shared: Weak<SharedBodyState>, sent_bytes: usize) {
    // The bytes sent, and the time, when the client last read anything and when it last read fast enough.
    let mut moved = (sent_bytes, Instant::now());
    let mut kept_pace = moved;
    loop {
        sleep(CHECK_INTERVAL).await;
        let Some(shared) = shared.upgrade() else { return };
        let SharedBodyState {
            engine,
            client: ClientStallContext { connection, decoupled, timeout },
            buffered_chunks,
            state,
        } = &*shared;
        let mut state = state.lock();
        let is_buffered = buffered_chunks.load(Relaxed) > 0;
        if state.waker.is_some() && !is_buffered {
            state.has_watcher = false;
            return;
        }
        let now = (state.sent_bytes, Instant::now());
        if now.0 > moved.0 {
            moved = now;
        }
        if now.0 - kept_pace.0 > state.rest.as_ref().map_or(0, |(rest, _)| rest.len()) / PROGRESS_DIVISOR {
            kept_pace = now;
        }
        let is_stalled = kept_pace.1.elapsed() >= STALL_TIME;
        let is_memory_needed = engine.shared.responses.is_contended();
        if state.failure.is_some() {
            // Chunks that HTTP/2 has buffered are freed only by closing the connection, so that is the last resort.
            if is_buffered && is_memory_needed && is_stalled {
                connection.close();
            }
            continue;
        }
        let blocks_others = || decoupled.as_ref().is_some_and(|it| it.block_others(engine));
        let problem = if moved.1.elapsed() >= *timeout {
            let fix = name_options("read faster, or raise --body-timeout-secs");
            format!("the client read nothing for {timeout:?}; {fix}")
        } else if (is_stalled && is_memory_needed) || (kept_pace.1.elapsed() >= STREAM_STALL_TIME && blocks_others()) {
            "the client stopped reading while other requests waited for its model or its memory; read faster".into()
        } else {
            continue;
        };
        state.time_out(problem);
        kept_pace = now;
    }
}

//! A reply's body. It counts towards the bound on unread responses, and is dropped if its reader stalls.
//!
//! That takes a task, since the body is polled only while the connection has room.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::Frame;
use nereid_engine::{Engine, MIN_COUNTED_RESPONSE_BYTES, Reservation};
use parking_lot::Mutex;
use tokio::time::sleep;
use tonic::Status;
use tonic::body::Body;

use crate::connection::Standing;

/// A large reply goes in copies of this size. The connection keeps the last until it is read, and a slice would keep
/// the whole reply.
const CHUNK_BYTES: usize = 256 << 10;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A reader has stalled if it takes less than a hundredth of what waits for it in this time. As in `ts/http/stalls.ts`.
const STALL_TIME: Duration = Duration::from_secs(1);
/// The same, where only its model is needed. Buffers hide a steady reader's progress for megabytes at a time.
const STREAM_STALL_TIME: Duration = Duration::from_secs(10);
const PROGRESS_DIVISOR: usize = 100;

/// Marks a unary reply that is worth counting.
#[derive(Clone)]
pub(crate) struct LargeReply;

/// A request to a decoupled model, for as long as it may send responses.
pub(crate) struct DecoupledRequest {
    model: String,
    pub(crate) has_begun: AtomicBool,
}

/// Those of one stream.
#[derive(Clone, Default)]
pub(crate) struct DecoupledRequests(Arc<Mutex<Vec<Weak<DecoupledRequest>>>>);

impl DecoupledRequests {
    pub(crate) fn add(&self, model: String) -> Arc<DecoupledRequest> {
        let request = Arc::new(DecoupledRequest { model, has_begun: false.into() });
        let mut requests = self.0.lock();
        requests.retain(|request| request.strong_count() > 0);
        requests.push(Arc::downgrade(&request));
        request
    }

    /// Whether any runs on a model for which another caller's request waits.
    fn block_others(&self, engine: &Engine) -> bool {
        let requests: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        let (running, waiting): (Vec<_>, Vec<_>) = requests.iter().partition(|it| it.has_begun.load(Relaxed));
        let own = |model: &str| waiting.iter().filter(|it| it.model == model).count();
        running.iter().any(|it| engine.waiting_for(&it.model) > own(&it.model))
    }
}

pub(crate) struct Watched(Arc<Shared>);

/// Whose reply it is.
pub(crate) struct Reader {
    pub(crate) connection: Option<Standing>,
    pub(crate) decoupled: Option<DecoupledRequests>,
    /// How long it may take nothing at all.
    pub(crate) timeout: Duration,
}

struct Shared {
    engine: Arc<Engine>,
    reader: Reader,
    /// The counted chunks that the connection has taken and not written.
    buffered_chunks: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    body: Body,
    /// What is left of a large reply.
    rest: Option<(Bytes, Reservation)>,
    /// Set when the body has been dropped, until it has been sent in place of the rest.
    failure: Option<Status>,
    /// Set while the body waits for a model. Otherwise it waits for the reader.
    waker: Option<Waker>,
    sent_bytes: usize,
    has_watcher: bool,
}

struct Chunk {
    data: Bytes,
    shared: Arc<Shared>,
    _reservation: Reservation,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.shared.buffered_chunks.fetch_sub(1, Relaxed);
    }
}

impl Watched {
    pub(crate) fn wrap(body: Body, engine: Arc<Engine>, reader: Reader) -> Body {
        let state = Mutex::new(State { body, ..State::default() });
        Body::new(Self(Arc::new(Shared { engine, reader, buffered_chunks: 0.into(), state })))
    }

    fn count(&self, data: Bytes) -> Bytes {
        if data.len() < MIN_COUNTED_RESPONSE_BYTES {
            return data;
        }
        let _reservation = self.0.engine.commons.responses.count(data.len());
        self.0.buffered_chunks.fetch_add(1, Relaxed);
        Bytes::from_owner(Chunk { data, shared: Arc::clone(&self.0), _reservation })
    }
}

impl http_body::Body for Watched {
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
                    let reservation = self.0.engine.commons.responses.count(data.len());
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

/// A chunk that outlives the call must not keep its requests.
impl Drop for Watched {
    fn drop(&mut self) {
        self.0.state.lock().drop_body();
    }
}

impl State {
    /// Gives the next chunk of a reply, and keeps the rest.
    fn split(&mut self, mut reply: Bytes, reservation: Reservation) -> Bytes {
        let chunk = Bytes::copy_from_slice(&reply[..CHUNK_BYTES.min(reply.len())]);
        reply.advance(chunk.len());
        self.rest = (!reply.is_empty()).then_some((reply, reservation));
        chunk
    }

    /// This cancels its requests.
    fn drop_body(&mut self) {
        (self.body, self.rest) = (Body::empty(), None);
    }
}

/// Runs for as long as it finds the reply waiting for its reader.
async fn watch(shared: Weak<Shared>, sent_bytes: usize) {
    // What had been sent when the reader last took anything, and when it last kept pace.
    let [mut moved, mut kept_pace] = [(sent_bytes, Instant::now()); 2];
    loop {
        sleep(CHECK_INTERVAL).await;
        let Some(shared) = shared.upgrade() else { return };
        let Shared { engine, reader: Reader { connection, decoupled, timeout }, buffered_chunks, state } = &*shared;
        let (mut state, is_buffered) = (state.lock(), buffered_chunks.load(Relaxed) > 0);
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
        let (is_stalled, is_room_needed) =
            (kept_pace.1.elapsed() >= STALL_TIME, engine.commons.responses.is_contended());
        if state.failure.is_some() {
            // What HTTP/2 has taken can be freed only with the whole connection, so that is the last resort.
            if is_buffered && is_room_needed && is_stalled {
                connection.iter().for_each(Standing::close);
            }
            continue;
        }
        let blocks_others = || decoupled.as_ref().is_some_and(|it| it.block_others(engine));
        let problem = if moved.1.elapsed() >= *timeout {
            format!("the client read nothing for {timeout:?}; read faster, or raise --body-timeout-secs")
        } else if (is_stalled && is_room_needed) || (kept_pace.1.elapsed() >= STREAM_STALL_TIME && blocks_others()) {
            "the client stopped reading while other requests waited for its model or its memory; read faster".into()
        } else {
            continue;
        };
        state.drop_body();
        state.failure = Some(Status::deadline_exceeded(problem));
        state.waker.take().into_iter().for_each(Waker::wake);
        kept_pace = now;
    }
}

//! A call's body. A message counts towards the bound on waiting requests while it arrives and is inflated, has a
//! deadline, and is checked against the limits before it is decoded.
//!
//! It is kept from tonic until then, since tonic would at once make room for all that its prefix promises, and would
//! inflate it uncounted.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use nereid_engine::{Engine, Fault, Hold};
use nereid_wire::Expander;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;

use crate::precheck::{Layout, Precheck};
use crate::to_status;

/// A flag, and the message's length.
const PREFIX_BYTES: usize = 5;
const COMPRESSED: u8 = 1;

/// A message up to this size cannot decode to much, and goes to tonic unchecked.
pub(crate) const SMALL_MESSAGE_BYTES: usize = 64 << 10;

/// What a method's caller may send.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub(crate) message_bytes: usize,
    /// Set if a message may be more than small.
    pub(crate) layout: Option<&'static Layout>,
    pub(crate) timeout: Duration,
    /// If not, the body ends with its first message, which tonic would otherwise keep until the caller ended it.
    pub(crate) is_stream: bool,
}

type NewExpander = fn(Vec<u8>) -> Expander;

pub(crate) struct Metered {
    body: Body,
    engine: Arc<Engine>,
    allowance: Allowance,
    /// From `grpc-encoding`.
    expander: Option<NewExpander>,
    is_over: bool,
    /// The rest of the last frame.
    unread: Bytes,
    /// The pieces of a message that has passed.
    passed: VecDeque<Bytes>,
}

/// A message that is arriving. The engine empties it if the sender stalls and others need the room.
#[derive(Default)]
struct Arriving {
    pieces: Mutex<Vec<Bytes>>,
    revoked: Notify,
}

impl Metered {
    pub(crate) fn wrap(call: http::Request<Body>, engine: Arc<Engine>, allowance: Allowance) -> http::Request<Body> {
        let expander = call.headers().get("grpc-encoding").and_then(|name| match name.as_bytes() {
            b"gzip" => Some(Expander::gzip as NewExpander),
            b"deflate" => Some(Expander::zlib as NewExpander),
            _ => None,
        });
        call.map(|body| {
            let (unread, passed) = Default::default();
            let metered = Self { body, engine, allowance, expander, is_over: false, unread, passed };
            Body::new(StreamBody::new(stream::unfold(metered, |mut metered| async {
                let piece = metered.next().await.transpose()?;
                metered.is_over |= piece.is_err();
                Some((piece.map(Frame::data), metered))
            })))
        })
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        if self.passed.is_empty() && !self.is_over && self.fill().await? {
            self.is_over = !self.allowance.is_stream;
            if let Some(message) = self.take_small() {
                return Ok(Some(message));
            }
            // Boxed, so that a call with a small message does not allocate room for this.
            self.passed = Box::pin(self.read_message()).await?;
        }
        Ok(self.passed.pop_front())
    }

    /// Waits until there is something unread. Gives `false` at the body's end.
    async fn fill(&mut self) -> Result<bool, Status> {
        while self.unread.is_empty() {
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            // A request's trailers mean nothing.
            self.unread = frame?.into_data().unwrap_or_default();
        }
        Ok(true)
    }

    /// The next message with its prefix, if it is small, whole and not compressed.
    fn take_small(&mut self) -> Option<Bytes> {
        let (&[flag, length @ ..], rest) = self.unread.split_first_chunk::<PREFIX_BYTES>()?;
        let length = u32::from_be_bytes(length) as usize;
        let is_small = flag != COMPRESSED && length <= SMALL_MESSAGE_BYTES.min(rest.len());
        is_small.then(|| self.unread.split_to(PREFIX_BYTES + length))
    }

    async fn read_message(&mut self) -> Result<VecDeque<Bytes>, Status> {
        let (mut hold, patience) = (self.engine.hold(None), self.allowance.timeout);
        let too_late = |_| {
            Status::deadline_exceeded(format!("a message took over {patience:?} to arrive; raise --body-timeout-secs"))
        };
        let (mut flag, mut pieces) = timeout(patience, self.receive(&mut hold)).await.map_err(too_late)??;
        let mut precheck = self.allowance.layout.map(|layout| Precheck::new(layout, self.engine.commons.limits));
        match self.expander {
            Some(expander) if flag == COMPRESSED => {
                let sent = mem::take(&mut pieces).concat();
                let (sent_bytes, mut expander, mut is_whole) = (sent.len(), expander(sent), false);
                while !is_whole {
                    let mut piece = Vec::new();
                    let failed = |error| Status::internal(format!("the message does not decompress: {error}"));
                    is_whole = expander.step(&mut piece).map_err(failed)?;
                    piece.shrink_to_fit();
                    pieces.push(piece.into());
                    self.check(&pieces, sent_bytes, precheck.as_mut(), &mut hold)?;
                    if !is_whole {
                        yield_now().await;
                    }
                }
                flag = 0;
            }
            // tonic refuses any other flag.
            _ if flag != 0 => {}
            _ => self.check(&pieces, 0, precheck.as_mut(), &mut hold)?,
        }
        let prefix = [&[flag][..], &(length_of(&pieces) as u32).to_be_bytes()].concat();
        Ok([prefix.into()].into_iter().chain(pieces).collect())
    }

    /// Gives a message's flag, and its bytes as they were sent.
    async fn receive(&mut self, hold: &mut Hold) -> Result<(u8, Vec<Bytes>), Status> {
        let mut prefix = [0; PREFIX_BYTES];
        for byte in &mut prefix {
            *byte = self.take(1).await?.get_u8();
        }
        let [flag, length @ ..] = prefix;
        let (length, mut received) = (u32::from_be_bytes(length) as usize, 0);
        self.check_length(length)?;
        let arriving = Arc::<Arriving>::default();
        let revoked = Arc::downgrade(&arriving);
        // The call may not be polled again, so its memory is freed from here.
        hold.begin_arrival(Box::new(move || {
            let Some(arriving) = revoked.upgrade() else { return };
            arriving.pieces.lock().clear();
            arriving.revoked.notify_one();
        }));
        let mut held = 0;
        while received < length {
            self.engine.resize_hold(hold, held, length).map_err(to_status)?;
            tokio::select! {
                piece = self.take(length - received) => {
                    let piece = piece?;
                    received += piece.len();
                    held += piece.len() + size_of::<Bytes>();
                    arriving.pieces.lock().push(piece);
                }
                // The next resize gives the refusal.
                () = arriving.revoked.notified() => {}
            }
        }
        hold.end_arrival().map_err(to_status)?;
        Ok((flag, mem::take(&mut *arriving.pieces.lock())))
    }

    /// At least one byte of a message that has begun, and at most `most`.
    async fn take(&mut self, most: usize) -> Result<Bytes, Status> {
        if !self.fill().await? {
            return Err(Status::internal("the call ended in the middle of a message"));
        }
        Ok(self.unread.split_to(most.min(self.unread.len())))
    }

    /// Checks a message so far, and holds room for it and the `sent_bytes` that it is inflated from.
    fn check(
        &self,
        pieces: &[Bytes],
        sent_bytes: usize,
        precheck: Option<&mut Precheck>,
        hold: &mut Hold,
    ) -> Result<(), Status> {
        let length = length_of(pieces);
        let (mut least_length, mut decoded_bytes) = (length, 0);
        if let Some(precheck) = precheck.filter(|_| length > SMALL_MESSAGE_BYTES) {
            least_length = precheck.advance(pieces, length).map_err(|error| {
                self.engine.count_refusal(Fault::Invalid.name());
                to_status(error)
            })?;
            decoded_bytes = precheck.decoded_bytes;
        }
        self.check_length(least_length)?;
        // What is decoded is copied once more, into a tensor.
        let expected = sent_bytes + least_length + 2 * decoded_bytes;
        self.engine.resize_hold(hold, sent_bytes + length, expected).map_err(to_status)
    }

    fn check_length(&self, length: usize) -> Result<(), Status> {
        let limit = self.allowance.message_bytes;
        if length <= limit {
            return Ok(());
        }
        Err(Status::out_of_range(format!("a message of at least {length} bytes exceeds the limit of {limit}")))
    }
}

fn length_of(pieces: &[Bytes]) -> usize {
    pieces.iter().map(Bytes::len).sum()
}

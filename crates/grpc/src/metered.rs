//! A call's body. A message that has come only in part counts towards the bound on waiting requests, and has a deadline.
//!
//! It is kept from tonic until it is whole, since tonic would at once make room for all that its prefix promises.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use nereid_engine::{Engine, Hold};
use tokio::time::{Sleep, sleep};
use tonic::Status;
use tonic::body::Body;

use crate::to_status;

/// A flag, and the message's length.
const PREFIX_BYTES: usize = 5;

/// How far the present message has come.
#[derive(Default)]
struct Progress {
    prefix: [u8; PREFIX_BYTES],
    /// With the prefix.
    received: usize,
}

impl Progress {
    fn length(&self) -> Option<usize> {
        let [_, length @ ..] = self.prefix;
        (self.received >= PREFIX_BYTES).then(|| u32::from_be_bytes(length) as usize)
    }

    /// Gives where in `data` the last whole message ends, if any does.
    fn advance(&mut self, data: &[u8]) -> Option<usize> {
        let (mut at, mut end) = (0, None);
        while at < data.len() {
            let step = match self.length() {
                Some(length) => (PREFIX_BYTES + length - self.received).min(data.len() - at),
                None => {
                    self.prefix[self.received] = data[at];
                    1
                }
            };
            (at, self.received) = (at + step, self.received + step);
            if self.length().is_some_and(|length| self.received == PREFIX_BYTES + length) {
                (self.received, end) = (0, Some(at));
            }
        }
        end
    }
}

struct Partial {
    pieces: Vec<Bytes>,
    hold: Hold,
    deadline: Pin<Box<Sleep>>,
}

/// What a method's caller may send.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub(crate) message_bytes: usize,
    pub(crate) timeout: Duration,
    /// If not, the body ends with its first message, which tonic would otherwise keep until the caller ended it.
    pub(crate) is_stream: bool,
}

pub(crate) struct Metered {
    body: Body,
    engine: Arc<Engine>,
    allowance: Allowance,
    is_over: bool,
    progress: Progress,
    partial: Option<Partial>,
    /// The pieces of whole messages, and perhaps a refusal after them.
    readable: VecDeque<Result<Bytes, Status>>,
}

impl Metered {
    pub(crate) fn wrap(body: Body, engine: Arc<Engine>, allowance: Allowance) -> Body {
        let (progress, readable) = Default::default();
        Body::new(Self { body, engine, allowance, is_over: false, progress, partial: None, readable })
    }

    fn take(&mut self, mut data: Bytes) {
        if let Some(end) = self.progress.advance(&data) {
            let earlier = self.partial.take().into_iter().flat_map(|partial| partial.pieces);
            self.readable.extend(earlier.chain([data.split_to(end)]).map(Ok));
            self.is_over = !self.allowance.is_stream;
        }
        if data.is_empty() || self.is_over {
            return;
        }
        let Partial { pieces, hold, .. } = self.partial.get_or_insert_with(|| Partial {
            pieces: Vec::new(),
            hold: self.engine.hold(None),
            deadline: Box::pin(sleep(self.allowance.timeout)),
        });
        pieces.push(data);
        let (held, length) = (self.progress.received + size_of_val(&pieces[..]), self.progress.length().unwrap_or(0));
        let limit = self.allowance.message_bytes;
        if length > limit {
            self.refuse(Status::out_of_range(format!("a message of {length} bytes exceeds the limit of {limit}")));
        } else if let Err(error) = self.engine.resize_hold(hold, held, length) {
            self.refuse(to_status(error));
        }
    }

    fn refuse(&mut self, refusal: Status) {
        self.partial = None;
        self.readable.push_back(Err(refusal));
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        loop {
            if let Some(piece) = self.readable.pop_front() {
                return Poll::Ready(Some(piece.map(Frame::data)));
            }
            if self.is_over {
                return Poll::Ready(None);
            }
            match (Pin::new(&mut self.body).poll_frame(context), &mut self.partial) {
                // A request's trailers mean nothing.
                (Poll::Ready(Some(Ok(frame))), _) => self.take(frame.into_data().unwrap_or_default()),
                (Poll::Ready(None), Some(_)) => {
                    self.refuse(Status::internal("the call ended in the middle of a message"))
                }
                (Poll::Pending, Some(partial)) => {
                    ready!(partial.deadline.as_mut().poll(context));
                    let problem = format!(
                        "a message took over {:?} to arrive; raise --body-timeout-secs",
                        self.allowance.timeout
                    );
                    self.refuse(Status::deadline_exceeded(problem));
                }
                (other, _) => return other,
            }
        }
    }
}

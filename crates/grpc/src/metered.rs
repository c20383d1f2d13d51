//! A call's body. A message that has come only in part counts towards the bound on waiting requests, and has a deadline.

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

pub(crate) struct Metered {
    body: Body,
    engine: Arc<Engine>,
    max_message_bytes: usize,
    timeout: Duration,
    progress: Progress,
    partial: Option<(Hold, Pin<Box<Sleep>>)>,
    /// It waits for the whole messages before it to be read.
    refusal: Option<Status>,
}

impl Metered {
    pub(crate) fn wrap(body: Body, engine: Arc<Engine>, max_message_bytes: usize, timeout: Duration) -> Body {
        let progress = Progress::default();
        Body::new(Self { body, engine, max_message_bytes, timeout, progress, partial: None, refusal: None })
    }

    /// Gives what of `data` may be read.
    fn meter(&mut self, mut data: Bytes) -> Bytes {
        let end = self.progress.advance(&data);
        if end.is_some() {
            self.partial = None;
        }
        if self.progress.received == 0 {
            return data;
        }
        let (hold, _) = self.partial.get_or_insert_with(|| (self.engine.hold(None), Box::pin(sleep(self.timeout))));
        // tonic refuses one that is too long by itself.
        let Some(length) = self.progress.length().filter(|&length| length <= self.max_message_bytes) else {
            return data;
        };
        if let Err(error) = self.engine.resize_hold(hold, self.progress.received, length) {
            (self.partial, self.refusal) = (None, Some(to_status(error)));
            data.truncate(end.unwrap_or(0));
        }
        data
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(refusal) = self.refusal.take() {
            return Poll::Ready(Some(Err(refusal)));
        }
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            return Poll::Ready(frame.map(|frame| Ok(frame?.map_data(|data| self.meter(data)))));
        }
        let Some((_, deadline)) = &mut self.partial else { return Poll::Pending };
        ready!(deadline.as_mut().poll(context));
        self.partial = None;
        let problem = format!("a message took over {:?} to arrive; raise --body-timeout-secs", self.timeout);
        Poll::Ready(Some(Err(Status::deadline_exceeded(problem))))
    }
}

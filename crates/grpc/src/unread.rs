//! Ends a stream whose caller has stopped reading, which would otherwise hold a decoupled model's instance for ever.

use std::future::ready;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::Status;

type Replies<R> = BoxStream<'static, Result<R, Status>>;

/// Drops `replies` once one of them has waited for `patience`. That takes a task, since tonic polls only while the
/// connection has room.
pub(crate) fn limit<R: Send + 'static>(replies: Replies<R>, patience: Duration) -> Replies<R> {
    let (to_caller, mut unread) = mpsc::channel(1);
    let failure = tokio::spawn(pass_on(replies, to_caller, patience))
        .map(|ended| ended.unwrap_or_else(|panic| Err(Status::internal(format!("bug in Nereid: {panic}")))).err());
    let failure = failure.into_stream().filter_map(ready).map(Err);
    stream::poll_fn(move |context| unread.poll_recv(context)).map(Ok).chain(failure).boxed()
}

async fn pass_on<R>(mut replies: Replies<R>, to_caller: mpsc::Sender<R>, patience: Duration) -> Result<(), Status> {
    let too_slow = |_| {
        let fix = "read the stream faster, or raise --body-timeout-secs";
        Status::deadline_exceeded(format!("the client made no room for the next response in {patience:?}; {fix}"))
    };
    loop {
        let next = tokio::select! {
            next = replies.next() => next,
            () = to_caller.closed() => None,
        };
        let Some(reply) = next else { return Ok(()) };
        if timeout(patience, to_caller.send(reply?)).await.map_err(too_slow)?.is_err() {
            return Ok(());
        }
    }
}

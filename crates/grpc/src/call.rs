//! One call, as an HTTP/2 stream: it is routed, and its reply is sent as fast as flow control allows.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http_body::Body as _;
use http_body_util::BodyExt;
use tonic::Status;
use tonic::body::Body;

use crate::connection::Connection;
use crate::router::Router;
use crate::unary;

/// A call's response.
pub(crate) enum Reply {
    /// One message with its prefix, which is too small to need backpressure.
    Small(http::Response<Bytes>),
    Streamed(http::Response<Body>),
}

impl Reply {
    pub(crate) fn headers_mut(&mut self) -> &mut http::HeaderMap {
        match self {
            Self::Small(response) => response.headers_mut(),
            Self::Streamed(response) => response.headers_mut(),
        }
    }
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        Self::Streamed(status.into_http())
    }
}

/// Serves a call to its end. If the client resets it, or the connection closes, its work is dropped and so cancelled.
pub(crate) async fn serve(
    router: Arc<Router>,
    connection: Arc<Connection>,
    request: http::Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
) -> Result<(), h2::Error> {
    let reply = tokio::select! {
        biased;
        reply = router.call(request, connection) => reply,
        reset = poll_fn(|context| responder.poll_reset(context)) => return reset.map(drop),
    };
    match reply {
        Reply::Small(response) => {
            let (head, message) = response.into_parts();
            let mut stream = responder.send_response(http::Response::from_parts(head, ()), false)?;
            stream.send_data(message, false)?;
            stream.send_trailers(unary::ok_trailers())
        }
        Reply::Streamed(response) => {
            let (head, body) = response.into_parts();
            let is_empty = body.is_end_stream();
            let stream = responder.send_response(http::Response::from_parts(head, ()), is_empty)?;
            if is_empty { Ok(()) } else { send_body(body, stream).await }
        }
    }
}

/// Sends each chunk once the stream has room for more, so that the body is polled only while the client reads.
async fn send_body(mut body: Body, mut stream: SendStream<Bytes>) -> Result<(), h2::Error> {
    loop {
        let frame = tokio::select! {
            biased;
            reset = poll_fn(|context| stream.poll_reset(context)) => return reset.map(drop),
            frame = body.frame() => frame,
        };
        let chunk = match frame.map(|frame| frame.map(|frame| frame.into_data())) {
            Some(Ok(Ok(chunk))) => chunk,
            Some(Ok(Err(trailers))) => return stream.send_trailers(trailers.into_trailers().unwrap_or_default()),
            Some(Err(_)) => break,
            None => return stream.send_data(Bytes::new(), true),
        };
        stream.reserve_capacity(1);
        while stream.capacity() == 0 {
            poll_fn(|context| stream.poll_capacity(context)).await.ok_or(Reason::CANCEL)??;
        }
        stream.send_data(chunk, false)?;
    }
    stream.send_reset(Reason::INTERNAL_ERROR);
    Ok(())
}

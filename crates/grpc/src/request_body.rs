//! Admission control for a call's request body. Each message counts towards the limit on queued request bytes while it
//! arrives and is decompressed, must arrive within a timeout, and is checked against the limits before decoding.
//!
//! tonic, which decodes streams, sees a message only after that, since it would allocate the whole length that the prefix claims at once, and
//! would decompress the message without counting it.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt, stream};
use h2::RecvStream;
use http::{HeaderMap, HeaderName};
use http_body::Frame;
use http_body_util::StreamBody;
use nereid_engine::{Engine, FailureReason, QueueMemoryReservation};
use nereid_status::name_options;
use nereid_wire::ContentCoding;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataValue;

use crate::connection::Connection;
use crate::precheck::{MessageLayout, MessageLimitCheck};
use crate::to_status;

/// The size of a gRPC message's prefix: a compression flag, and the message's length.
pub(crate) const PREFIX_BYTES: usize = 5;
pub(crate) const COMPRESSED: u8 = 1;
pub(crate) const GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// A message up to this size cannot decode to much, and is decoded unchecked.
pub(crate) const SMALL_MESSAGE_BYTES: usize = 64 << 10;

/// The limits on one method's request body.
#[derive(Clone, Copy)]
pub(crate) struct BodyLimits {
    pub(crate) message_bytes: usize,
    /// The request's field layout, for the precheck. `None` for a method that takes only small messages.
    pub(crate) layout: Option<&'static MessageLayout>,
    pub(crate) timeout: Duration,
}

/// A request body that passes each message on only once it has been counted and checked.
pub(crate) struct LimitCheckedBody {
    body: RecvStream,
    connection: Arc<Connection>,
    engine: Arc<Engine>,
    limits: BodyLimits,
    /// The compression that the `grpc-encoding` header names.
    coding: Option<ContentCoding>,
    /// The part of the last HTTP/2 frame that has not been read yet.
    unread: Bytes,
}

/// A partly received message. The engine empties it if the sender stalls while other requests need the memory.
#[derive(Default)]
struct PartialMessage {
    pieces: Mutex<Vec<Bytes>>,
    revoked: Notify,
}

impl LimitCheckedBody {
    pub(crate) fn new(
        headers: &HeaderMap,
        body: RecvStream,
        connection: Arc<Connection>,
        engine: Arc<Engine>,
        limits: BodyLimits,
    ) -> Result<Self, Status> {
        Ok(Self { body, connection, engine, limits, coding: coding(headers)?, unread: Bytes::new() })
    }

    /// Reads the only message of a call, without waiting for the body's end. It is a copy, since a slice would keep
    /// the connection's read buffer in memory.
    pub(crate) async fn only_message(&mut self) -> Result<Bytes, Status> {
        if !self.fill().await? {
            return Err(Status::internal("the call has no request message"));
        }
        Ok(match self.take_small() {
            Some(framed) => Bytes::copy_from_slice(&framed[PREFIX_BYTES..]),
            // Boxed, so that calls with small messages do not carry this large future.
            None => Box::pin(self.read_message()).await?.concat().into(),
        })
    }

    /// The messages of a stream, each decompressed and with its prefix.
    pub(crate) fn into_stream(self) -> Body {
        let messages = stream::try_unfold(self, |mut body| async {
            let pieces = body.next_framed().await?;
            Ok::<_, Status>(pieces.map(|pieces| (stream::iter(pieces).map(Ok::<_, Status>), body)))
        });
        Body::new(StreamBody::new(messages.try_flatten().map_ok(Frame::data)))
    }

    async fn next_framed(&mut self) -> Result<Option<Vec<Bytes>>, Status> {
        if !self.fill().await? {
            return Ok(None);
        }
        if let Some(framed) = self.take_small() {
            return Ok(Some(vec![framed]));
        }
        let mut pieces = self.read_message().await?;
        pieces.insert(0, [&[0][..], &(length_of(&pieces) as u32).to_be_bytes()].concat().into());
        Ok(Some(pieces))
    }

    /// Waits until `unread` has some bytes. Returns `false` at the end of the body.
    async fn fill(&mut self) -> Result<bool, Status> {
        while self.unread.is_empty() {
            let Some(data) = self.body.data().await else { return Ok(false) };
            self.unread = data?;
            self.body.flow_control().release_capacity(self.unread.len())?;
            self.connection.mark_heard();
        }
        Ok(true)
    }

    /// Takes the next message with its prefix, if it is small, fully received and not compressed.
    fn take_small(&mut self) -> Option<Bytes> {
        let (&[flag, length @ ..], rest) = self.unread.split_first_chunk::<PREFIX_BYTES>()?;
        let length = u32::from_be_bytes(length) as usize;
        let is_small = flag == 0 && length <= SMALL_MESSAGE_BYTES.min(self.limits.message_bytes).min(rest.len());
        is_small.then(|| self.unread.split_to(PREFIX_BYTES + length))
    }

    /// Receives, decompresses and checks the next message, and returns it without its prefix.
    async fn read_message(&mut self) -> Result<Vec<Bytes>, Status> {
        let mut reservation = self.engine.new_reservation(None);
        let body_timeout = self.limits.timeout;
        let too_late = |_| {
            let fix = name_options("raise --body-timeout-secs");
            Status::deadline_exceeded(format!("a message took over {body_timeout:?} to arrive; {fix}"))
        };
        let (flag, mut pieces) = timeout(body_timeout, self.receive(&mut reservation)).await.map_err(too_late)??;
        let mut precheck = self.limits.layout.map(|layout| MessageLimitCheck::new(layout, self.engine.shared.limits));
        match (flag, self.coding) {
            (0, _) => self.check(&pieces, 0, precheck.as_mut(), &mut reservation)?,
            (COMPRESSED, Some(coding)) => {
                let sent = mem::take(&mut pieces).concat();
                let sent_bytes = sent.len();
                let mut decompressor = coding.decompressor(sent);
                let mut is_whole = false;
                while !is_whole {
                    let mut piece = Vec::new();
                    let failed = |error| Status::internal(format!("the message does not decompress: {error}"));
                    is_whole = decompressor.step(&mut piece).map_err(failed)?;
                    piece.shrink_to_fit();
                    pieces.push(piece.into());
                    self.check(&pieces, sent_bytes, precheck.as_mut(), &mut reservation)?;
                    if !is_whole {
                        yield_now().await;
                    }
                }
            }
            (COMPRESSED, None) => {
                return Err(Status::internal("a message is compressed, but the call has no grpc-encoding"));
            }
            _ => return Err(Status::internal(format!("a message's compression flag is {flag}, and must be 0 or 1"))),
        }
        Ok(pieces)
    }

    /// Receives one message, and returns its compression flag and its bytes as they were sent.
    async fn receive(&mut self, reservation: &mut QueueMemoryReservation) -> Result<(u8, Vec<Bytes>), Status> {
        let mut prefix = [0; PREFIX_BYTES];
        for byte in &mut prefix {
            *byte = self.take(1).await?.get_u8();
        }
        let [flag, length @ ..] = prefix;
        let length = u32::from_be_bytes(length) as usize;
        let mut received = 0;
        self.check_length(length)?;
        let partial = Arc::<PartialMessage>::default();
        let revoked = Arc::downgrade(&partial);
        // A stalled call may never be polled again, so the callback frees its memory itself.
        reservation.begin_upload(Box::new(move || {
            let Some(partial) = revoked.upgrade() else { return };
            partial.pieces.lock().clear();
            partial.revoked.notify_one();
        }));
        let mut held = 0;
        while received < length {
            self.engine.resize_reservation(reservation, held, length).map_err(to_status)?;
            tokio::select! {
                piece = self.take(length - received) => {
                    let piece = piece?;
                    received += piece.len();
                    held += piece.len() + size_of::<Bytes>();
                    partial.pieces.lock().push(piece);
                }
                // The reservation was revoked. Resizing it in the next iteration returns the error.
                () = partial.revoked.notified() => {}
            }
        }
        reservation.end_upload().map_err(to_status)?;
        Ok((flag, mem::take(&mut *partial.pieces.lock())))
    }

    /// Reads from 1 to `most` bytes of the current message. It is an error if the body ends first.
    async fn take(&mut self, most: usize) -> Result<Bytes, Status> {
        if !self.fill().await? {
            return Err(Status::internal("the call ended in the middle of a message"));
        }
        Ok(self.unread.split_to(most.min(self.unread.len())))
    }

    /// Checks the message so far, and reserves memory for it and for the `sent_bytes` of its compressed form.
    fn check(
        &self,
        pieces: &[Bytes],
        sent_bytes: usize,
        precheck: Option<&mut MessageLimitCheck>,
        reservation: &mut QueueMemoryReservation,
    ) -> Result<(), Status> {
        let length = length_of(pieces);
        let mut least_length = length;
        let mut decoded_bytes = 0;
        if let Some(precheck) = precheck.filter(|_| length > SMALL_MESSAGE_BYTES) {
            least_length = precheck.advance(pieces, length).map_err(|error| {
                self.engine.count_refusal(FailureReason::Invalid.name());
                to_status(error)
            })?;
            decoded_bytes = precheck.decoded_bytes;
        }
        self.check_length(least_length)?;
        // Decoded contents count twice, since they are copied once more into a tensor.
        let expected = sent_bytes + least_length + 2 * decoded_bytes;
        self.engine.resize_reservation(reservation, sent_bytes + length, expected).map_err(to_status)
    }

    fn check_length(&self, length: usize) -> Result<(), Status> {
        let limit = self.limits.message_bytes;
        if length <= limit {
            return Ok(());
        }
        Err(Status::out_of_range(format!("a message of at least {length} bytes exceeds the limit of {limit}")))
    }
}

fn coding(headers: &HeaderMap) -> Result<Option<ContentCoding>, Status> {
    match headers.get(GRPC_ENCODING).map(|name| name.as_bytes()) {
        None | Some(b"identity") => Ok(None),
        Some(b"gzip") => Ok(Some(ContentCoding::Gzip)),
        Some(b"deflate") => Ok(Some(ContentCoding::Deflate)),
        Some(name) => {
            let name = String::from_utf8_lossy(name);
            let mut refusal =
                Status::unimplemented(format!("grpc-encoding '{name:.40}' is not supported; use gzip or deflate"));
            refusal.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static("gzip,deflate,identity"));
            Err(refusal)
        }
    }
}

fn length_of(pieces: &[Bytes]) -> usize {
    pieces.iter().map(Bytes::len).sum()
}

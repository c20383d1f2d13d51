//! The codec of inference messages.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::Message;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::{ProstCodec, ProstEncoder};

/// A message's tensors stay slices of it if it is at most twice their size plus this many bytes.
const SPARE_BYTES: usize = 1024;

/// A request whose raw tensors are slices of its message.
pub(crate) trait HasRawTensors: Message + Default + 'static {
    fn tensors(&mut self) -> &mut [Bytes];
}

/// A protobuf codec that copies a request's raw tensors out if they are the smaller part of the message. Queues count
/// only the tensors' bytes, but a slice would keep the whole message in memory.
pub(crate) struct TensorCompactingCodec<Reply, Request>(PhantomData<fn(Reply) -> Request>);

impl<Reply, Request> TensorCompactingCodec<Reply, Request> {
    pub(crate) const NEW: Self = Self(PhantomData);
}

impl<Reply: Message + 'static, Request: HasRawTensors> Codec for TensorCompactingCodec<Reply, Request> {
    type Encode = Reply;
    type Decode = Request;
    type Encoder = ProstEncoder<Reply>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Reply, Request>::default().encoder()
    }

    fn decoder(&mut self) -> Self {
        Self::NEW
    }
}

impl<Reply, Request: HasRawTensors> Decoder for TensorCompactingCodec<Reply, Request> {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf) -> Result<Option<Request>, Status> {
        decode(from).map(Some)
    }
}

pub(crate) fn decode<Request: HasRawTensors>(message: impl Buf) -> Result<Request, Status> {
    let size = message.remaining();
    let mut request = Request::decode(message).map_err(|error| Status::internal(error.to_string()))?;
    let tensors = request.tensors();
    if size > SPARE_BYTES + 2 * tensors.iter().map(Bytes::len).sum::<usize>() {
        tensors.iter_mut().for_each(|tensor| *tensor = Bytes::copy_from_slice(tensor));
    }
    Ok(request)
}

//! Frames on a worker's socket.
//!
//! A frame is the size of its JSON and of its payload, each in 8 little-endian bytes; a byte that says whether the
//! payload is shared; the JSON; and then the payload, unless a descriptor for it came with the first byte.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::payload::{MAX_INLINE_BYTES, Payload, read_shared};

const HEADER_BYTES: usize = 17;

/// The largest JSON part of a frame. It allows for a model's files in a load call. A larger size means that something
/// else wrote to the socket.
const MAX_JSON_BYTES: usize = 1 << 31;

#[cfg(target_os = "linux")]
const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVE_FLAGS: RecvFlags = RecvFlags::empty();

pub(crate) struct Frame {
    bytes: Vec<u8>,
    shared: Option<File>,
}

impl Frame {
    /// Serializes a message, and copies its payload into the frame or into shared memory.
    pub(crate) fn new(message: &impl Serialize, payload: &Payload) -> Result<Self> {
        let no_room = |error| Error::unavailable(format!("there is no shared memory for the tensors: {error}"));
        let shared = (payload.size() > MAX_INLINE_BYTES).then(|| payload.share()).transpose().map_err(no_room)?;
        let json = serde_json::to_vec(message).map_err(|error| Error::internal(error.to_string()))?;
        let [json_size, payload_size] = [json.len(), payload.size()].map(|size| (size as u64).to_le_bytes());
        let mut bytes = [&json_size[..], &payload_size, &[shared.is_some().into()], &json].concat();
        if shared.is_none() {
            payload.append_to(&mut bytes);
        }
        Ok(Self { bytes, shared })
    }

    pub(crate) fn send(&self, mut socket: &UnixStream) -> io::Result<()> {
        let Some(file) = &self.shared else { return socket.write_all(&self.bytes) };
        let descriptors = [file.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let sent = retry_on_intr(|| sendmsg(socket, &[IoSlice::new(&self.bytes)], &mut control, SendFlags::empty()))?;
        socket.write_all(&self.bytes[sent..])
    }
}

/// Reads one frame. It never reads into the next frame, since that frame's file descriptor would be lost.
pub(crate) fn receive<Message: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(Message, Bytes)> {
    let mut header = [0; HEADER_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let start = retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut header)], &mut control, RECEIVE_FLAGS))?;
    let shared = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(File::from),
        _ => None,
    });
    socket.read_exact(&mut header[start.bytes..])?;
    let [json_size, payload_size] = [0, 1].map(|index| u64::from_le_bytes(header.as_chunks().0[index]) as usize);
    let is_shared = header[HEADER_BYTES - 1] != 0;

    let mut read = |size: usize, limit: usize| {
        if size > limit {
            return Err(io::Error::other("the bytes are not a frame"));
        }
        let mut data = vec![0; size];
        socket.read_exact(&mut data).map(|()| data)
    };
    let message = serde_json::from_slice(&read(json_size, MAX_JSON_BYTES)?).map_err(io::Error::other)?;
    let payload = match shared {
        Some(file) => read_shared(&file, payload_size)?,
        None if is_shared => return Err(io::Error::other("no file descriptor is left for it; raise `ulimit -n`")),
        None => read(payload_size, MAX_INLINE_BYTES)?.into(),
    };
    Ok((message, payload))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use nereid_tensor::{DataType, Tensor};

    use super::*;
    use crate::payload::PackedTensor;

    #[test]
    fn frames_in_a_row_each_keep_their_own_tensors() {
        let sizes = [0, 3, MAX_INLINE_BYTES - 64, MAX_INLINE_BYTES, 1, 5 * MAX_INLINE_BYTES, 2 * MAX_INLINE_BYTES];
        let tensors = |size: usize| {
            let bytes = |size: usize| (0..size).map(|index| (index % 251) as u8).collect::<Vec<_>>();
            [5, size].map(|size| ("x".to_owned(), Tensor::new(DataType::Uint8, &[size][..], bytes(size)).unwrap()))
        };
        let (near, far) = UnixStream::pair().unwrap();
        thread::spawn(move || {
            for size in sizes {
                let mut payload = Payload::default();
                let frame = Frame::new(&payload.pack(&tensors(size)), &payload).unwrap();
                assert_eq!(frame.shared.is_some(), size >= MAX_INLINE_BYTES);
                frame.send(&far).unwrap();
            }
        });
        for size in sizes {
            let (packed, payload) = receive::<Vec<PackedTensor>>(&near).unwrap();
            let received: Vec<_> = packed.iter().map(|tensor| tensor.unpack(&payload).unwrap()).collect();
            assert_eq!(received, tensors(size));
        }
        assert_eq!(receive::<()>(&near).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }

    #[test]
    fn stray_text_is_not_taken_for_a_size() {
        let (near, mut far) = UnixStream::pair().unwrap();
        far.write_all(b"something that a model printed\n").unwrap();
        assert_eq!(receive::<()>(&near).unwrap_err().to_string(), "the bytes are not a frame");
    }
}

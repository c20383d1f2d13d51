//! Frames on a worker's sockets.
//!
//! A frame is the size of its JSON and of its payload, each in 8 little-endian bytes; a byte that says whether the
//! payload is shared; the JSON; and then the payload, unless a descriptor for it came with the first byte.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::payload::{MAX_INLINE_BYTES, OutgoingPayload, read_shared};

const HEADER_BYTES: usize = 17;

/// The room that a frame starts with for its JSON, which is enough for a request with a few tensors.
const USUAL_JSON_BYTES: usize = 512;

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
    pub(crate) fn new(message: &impl Serialize, payload: &OutgoingPayload) -> Result<Self> {
        let no_room = |error| Error::unavailable(format!("there is no shared memory for the tensors: {error}"));
        let shared = (payload.size() > MAX_INLINE_BYTES).then(|| payload.share()).transpose().map_err(no_room)?;
        let inline_size = if shared.is_some() { 0 } else { payload.size() };
        let mut bytes = Vec::with_capacity(HEADER_BYTES + USUAL_JSON_BYTES + inline_size);
        bytes.resize(HEADER_BYTES, 0);
        serde_json::to_writer(&mut bytes, message).map_err(|error| Error::internal(error.to_string()))?;
        let sizes = [bytes.len() - HEADER_BYTES, payload.size()].map(|size| (size as u64).to_le_bytes());
        bytes[..HEADER_BYTES - 1].copy_from_slice(sizes.as_flattened());
        bytes[HEADER_BYTES - 1] = shared.is_some().into();
        if shared.is_none() {
            payload.append_to(&mut bytes);
        }
        Ok(Self { bytes, shared })
    }

    pub(crate) fn send(&self, mut socket: &UnixStream) -> io::Result<()> {
        match &self.shared {
            Some(file) => send_with_descriptor(socket, &self.bytes, file.as_fd()),
            None => socket.write_all(&self.bytes),
        }
    }
}

/// Passes the socket `passed` to the other end, with one byte and in no frame.
pub(crate) fn send_socket(socket: &UnixStream, passed: &UnixStream) -> io::Result<()> {
    send_with_descriptor(socket, &[0], passed.as_fd())
}

fn send_with_descriptor(mut socket: &UnixStream, bytes: &[u8], descriptor: BorrowedFd) -> io::Result<()> {
    let descriptors = [descriptor];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let sent = retry_on_intr(|| sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::empty()))?;
    socket.write_all(&bytes[sent..])
}

/// Reads a socket's frames through a buffer, so that a small frame takes one system call.
pub(crate) struct FrameReader<Socket>(BufReader<DescriptorCollector<Socket>>);

impl<Socket: AsFd> FrameReader<Socket> {
    pub(crate) fn new(socket: Socket) -> Self {
        Self(BufReader::new(DescriptorCollector { socket, descriptors: VecDeque::new() }))
    }

    pub(crate) fn receive<Message: DeserializeOwned>(&mut self) -> io::Result<(Message, Bytes)> {
        let mut header = [0; HEADER_BYTES];
        self.0.read_exact(&mut header)?;
        let [json_size, payload_size] = [0, 1].map(|index| u64::from_le_bytes(header.as_chunks().0[index]) as usize);
        let message = serde_json::from_slice(&self.read(json_size, MAX_JSON_BYTES)?).map_err(io::Error::other)?;
        let payload = match header[HEADER_BYTES - 1] {
            0 => self.read(payload_size, MAX_INLINE_BYTES)?.into(),
            _ => read_shared(&self.next_descriptor()?.into(), payload_size)?,
        };
        Ok((message, payload))
    }

    /// Receives what [`send_socket`] sent.
    pub(crate) fn receive_socket(&mut self) -> io::Result<UnixStream> {
        self.0.read_exact(&mut [0])?;
        self.next_descriptor().map(UnixStream::from)
    }

    fn read(&mut self, size: usize, limit: usize) -> io::Result<Vec<u8>> {
        if size > limit {
            return Err(not_a_frame());
        }
        let mut data = vec![0; size];
        self.0.read_exact(&mut data).map(|()| data)
    }

    fn next_descriptor(&mut self) -> io::Result<OwnedFd> {
        self.0.get_mut().descriptors.pop_front().ok_or_else(not_a_frame)
    }
}

fn not_a_frame() -> io::Error {
    io::Error::other("the bytes are not a frame")
}

/// Reads a socket's bytes, and keeps the descriptors that come with them until their frames are parsed.
struct DescriptorCollector<Socket> {
    socket: Socket,
    descriptors: VecDeque<OwnedFd>,
}

impl<Socket: AsFd> Read for DescriptorCollector<Socket> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = recvmsg(&self.socket, &mut [IoSliceMut::new(buffer)], &mut control, RECEIVE_FLAGS)?;
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other("no file descriptor is left for it; raise `ulimit -n`"));
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        Ok(received.bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use nereid_tensor::{DataType, Tensor};

    use super::*;
    use crate::payload::PayloadTensorHeader;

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
                let mut payload = OutgoingPayload::default();
                let frame = Frame::new(&payload.pack(&tensors(size)), &payload).unwrap();
                assert_eq!(frame.shared.is_some(), size >= MAX_INLINE_BYTES);
                frame.send(&far).unwrap();
            }
        });
        let mut frames = FrameReader::new(near);
        for size in sizes {
            let (packed, payload) = frames.receive::<Vec<PayloadTensorHeader>>().unwrap();
            let received: Vec<_> = packed.iter().map(|tensor| tensor.unpack(&payload).unwrap()).collect();
            assert_eq!(received, tensors(size));
        }
        assert_eq!(frames.receive::<()>().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }

    #[test]
    fn stray_text_is_not_taken_for_a_size() {
        let (near, mut far) = UnixStream::pair().unwrap();
        far.write_all(b"something that a model printed\n").unwrap();
        assert_eq!(FrameReader::new(near).receive::<()>().unwrap_err().to_string(), "the bytes are not a frame");
    }
}

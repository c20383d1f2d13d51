//! Fuzzes the frames that a worker process writes to its socket.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::{iter, thread};

use nereid_tensor::Bytes;
use nereid_wire::Parameters;
use serde_json::{Value, json};

use crate::allocation::bounded;
use crate::channel::{Frame, FrameReader};
use crate::oracle::elements;
use crate::payload::{OutgoingPayload, PayloadTensorHeader};
use crate::worker_message::FromWorker;
use crate::{ParserCheck, texts};

/// Fuzzes framing. The input is a stream of consecutive frames.
pub(super) const STREAM: ParserCheck =
    ParserCheck { check: stream, seeds: || vec![[frame(br#"{"a":[1]}"#, b"bcd"), frame(b"null", b"")].concat()] };

/// Fuzzes one message. The input is a frame's JSON, a zero byte, and its payload.
pub(super) const MESSAGE: ParserCheck = ParserCheck {
    check: message,
    seeds: || {
        let tensors = json!([
            {"name": "x", "datatype": "INT16", "shape": [1, 1], "offset": 1, "size": 2},
            {"name": "y", "datatype": "BYTES", "shape": [1], "offset": 3, "size": 5},
        ]);
        let response = json!({"type": "response", "id": 1, "outputs": tensors, "parameters": r#"{"a":1}"#,
            "error": null, "is_last": true, "steps": 0});
        let request = json!({"id": "a", "sequence": 7, "starts_sequence": true, "ends_sequence": false, "timeout": 9,
            "parameters": r#"{"priority":1}"#, "inputs": tensors, "outputs": ["z"]});
        let call = json!({"type": "infer", "id": 2, "model": "m", "is_stream": false, "request": request});
        texts(&[&format!("{response}\0abc\x01\0\0\0d"), &format!("{call}\0abc\x01\0\0\0d")])
    },
};

/// The bytes that can be written to a socket without blocking while nobody reads it.
const BUFFERED_BYTES: usize = 2048;

fn frame(json: &[u8], payload: &[u8]) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes()[..], &(payload.len() as u64).to_le_bytes(), &[0], json, payload].concat()
}

/// A reference parser: the frames that `bytes` begin with, read with no socket.
fn expected(mut bytes: &[u8]) -> Vec<(Value, Bytes)> {
    let next = || {
        let header = bytes.split_off(..17).filter(|header| header[16] == 0)?;
        let mut part = |index: usize| bytes.split_off(..u64::from_le_bytes(header.as_chunks().0[index]) as usize);
        Some((serde_json::from_slice(part(0)?).ok()?, Bytes::copy_from_slice(part(1)?)))
    };
    iter::from_fn(next).collect()
}

fn stream(input: &[u8]) -> bool {
    let input = &input[..input.len().min(BUFFERED_BYTES)];
    let (near, mut far) = UnixStream::pair().unwrap();
    far.write_all(input).unwrap();
    drop(far);
    let mut reader = FrameReader::new(near);
    let frames: Vec<_> = iter::from_fn(|| reader.receive().ok()).collect();
    assert_eq!(frames, expected(input));
    !frames.is_empty()
}

fn message(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let json = parts.next().unwrap_or_default();
    let payload = Bytes::copy_from_slice(parts.next().unwrap_or_default());
    let tensors = bounded(input, || match serde_json::from_slice(json).ok()? {
        FromWorker::Infer { request, .. } => Some(request.unpack(&payload).ok()?.inputs),
        FromWorker::Response(response) => {
            Parameters::from_json(&response.parameters).ok()?;
            response.outputs.iter().map(|output| output.unpack(&payload).ok()).collect()
        }
        _ => None,
    });
    let Some(tensors) = tensors else { return false };
    tensors.iter().for_each(|(_, tensor)| drop(elements(tensor)));

    let mut payload = OutgoingPayload::default();
    let (near, far) = UnixStream::pair().unwrap();
    let frame = Frame::new(&payload.pack(&tensors), &payload).unwrap();
    let (packed, payload) = thread::scope(|scope| {
        scope.spawn(|| frame.send(&far).unwrap());
        FrameReader::new(&near).receive::<Vec<PayloadTensorHeader>>().unwrap()
    });
    assert!(packed.iter().map(|tensor| tensor.unpack(&payload).unwrap()).eq(tensors));
    true
}

//! Removes device assignments from a graph. A graph records the devices that it was trained on, and TensorFlow would
//! use those instead of the instance's.

use nereid_status::{Error, Result};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// The messages of a `GraphDefWithBytes` that are nodes or hold them.
#[derive(Clone, Copy)]
enum GraphMessageKind {
    Graph,
    Library,
    Function,
    Node,
}

const NODE_DEVICE: u32 = 4;

impl GraphMessageKind {
    fn child(self, field: u32) -> Option<Self> {
        match (self, field) {
            (Self::Graph, 1) | (Self::Function, 3) => Some(Self::Node),
            (Self::Graph, 2) => Some(Self::Library),
            (Self::Library, 1) => Some(Self::Function),
            _ => None,
        }
    }
}

/// A copy of the `GraphDefWithBytes` whose nodes name no device. As in Triton, those that name the CPU stay on it.
pub(crate) fn clear_devices(graph_def: &[u8]) -> Result<Vec<u8>> {
    rewrite(GraphMessageKind::Graph, graph_def).ok_or_else(|| Error::invalid("the graph is damaged"))
}

/// Works on the wire format, since decoding would drop every field that is not declared here.
fn rewrite(message: GraphMessageKind, mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut rewritten = Vec::with_capacity(rest.len());
    while !rest.is_empty() {
        let start = rest;
        let (field, wire_type) = decode_key(&mut rest).ok()?;
        let length = match wire_type {
            WireType::Varint => decode_varint(&mut rest).map(|_| 0).ok()?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::LengthDelimited => decode_varint(&mut rest).ok()?.try_into().ok()?,
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        let value = rest.split_off(..length)?;
        if let Some(child) = message.child(field) {
            push_field(&mut rewritten, field, &rewrite(child, value)?);
        } else if !matches!((message, field), (GraphMessageKind::Node, NODE_DEVICE)) {
            rewritten.extend_from_slice(&start[..start.len() - rest.len()]);
        } else if names_cpu(value) {
            // The job and task are dropped from the name, since this process is in no cluster.
            push_field(&mut rewritten, field, b"/device:CPU:0");
        }
    }
    Some(rewritten)
}

fn push_field(message: &mut Vec<u8>, field: u32, value: &[u8]) {
    encode_key(field, WireType::LengthDelimited, message);
    encode_varint(value.len() as u64, message);
    message.extend_from_slice(value);
}

/// `device` is a name such as `/cpu:0` or `/job:ps/task:1/device:CPU:0`.
fn names_cpu(device: &[u8]) -> bool {
    let name = String::from_utf8_lossy(device).to_lowercase();
    name.split('/').any(|part| part.trim_start_matches("device:").split(':').next() == Some("cpu"))
}

#[cfg(test)]
mod tests {
    use prost::encoding::bytes;

    use super::*;

    fn field(number: u32, value: impl Into<Vec<u8>>) -> Vec<u8> {
        let mut encoded = Vec::new();
        bytes::encode(number, &value.into(), &mut encoded);
        encoded
    }

    /// TensorFlow places a function's nodes softly whatever the session says, so no run on a CPU can show this.
    #[test]
    fn the_nodes_of_a_function_lose_their_gpu_and_keep_their_cpu() {
        // `GraphDefWithBytes.library`, `function` and `node_def`, around a node's `name`, `device` and `input`.
        let graph = |device: Option<&str>| {
            let node = [field(1, "mul"), device.map_or_else(Vec::new, |name| field(4, name)), field(3, "x")];
            field(2, field(1, field(3, node.concat())))
        };
        assert_eq!(clear_devices(&graph(Some("/job:cpu/device:GPU:2"))).unwrap(), graph(None));
        assert_eq!(clear_devices(&graph(Some("/job:ps/task:1/cpu:0"))).unwrap(), graph(Some("/device:CPU:0")));
    }
}

//! Applies the limits to a protobuf message before it is decoded, since two bytes of it can decode to hundreds.
//!
//! It reads only keys and lengths, and counts packed numbers. Other errors are left to the decoder.

use std::sync::LazyLock;

use bytes::Bytes;
use nereid_status::{Error, Result};
use nereid_wire::{RequestSizeLimits, check_count};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::POOL;
use crate::message::{check_rank, decode_shape};

/// The list entries allowed for each of `RequestSizeLimits::max_fields`, since a tensor's parameters and raw contents
/// are entries too. The engine applies the exact limit after decoding.
const ENTRIES_PER_FIELD: usize = 5;
/// The protobuf keys allowed for each of `RequestSizeLimits::max_fields`. A key costs time even if it decodes to
/// nothing.
const KEYS_PER_FIELD: usize = 128;
/// The approximate memory that one entry of a list takes once it is decoded.
const ENTRY_BYTES: usize = 256;
/// A tensor's element count is checked against its shape each time it passes a multiple of this. Smaller tensors are
/// checked after decoding, where a mismatch does not end a stream.
const MIN_COMPARED_ELEMENTS: usize = 1 << 20;
/// How much more than its own length a message may decode to. A zero takes one byte as typed contents, and then eight.
const MAX_GROWTH_BYTES: usize = 256 << 20;

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// The fields of a message type that take memory when decoded, indexed by field number.
pub(crate) struct MessageLayout(Vec<Option<FieldKind>>);

/// The kind of a protobuf field, as far as it decides the memory that decoding takes.
enum FieldKind {
    Message {
        layout: MessageLayout,
        is_repeated: bool,
    },
    Text,
    /// A list of byte strings that stay slices of the message, and so are not copied.
    RawTensors,
    Shape,
    /// A tensor's numeric contents. Each takes `bytes` once decoded, and `wire_bytes` encoded, or `None` for varints.
    Numbers {
        bytes: usize,
        wire_bytes: Option<usize>,
    },
    /// A tensor's BYTES contents.
    Strings,
}

impl MessageLayout {
    /// The layout of a method's request, if the method carries tensors or files. Other requests are always small.
    pub(crate) fn of_large_method(name: &str) -> Option<&'static Self> {
        const LARGE: [&str; 5] = ["ModelInfer", "ModelStreamInfer", "Infer", "StreamInfer", "RepositoryModelLoad"];
        static LAYOUTS: LazyLock<Vec<(String, MessageLayout)>> = LazyLock::new(|| {
            let methods = POOL.services().flat_map(|service| service.methods().collect::<Vec<_>>());
            methods
                .filter(|it| LARGE.contains(&it.name()))
                .map(|it| (it.name().into(), MessageLayout::new(&it.input())))
                .collect()
        });
        LAYOUTS.iter().find(|(method, _)| method == name).map(|(_, layout)| layout)
    }

    fn new(message: &MessageDescriptor) -> Self {
        let last = message.fields().map(|field| field.number()).max().unwrap_or(0);
        Self((0..=last).map(|number| FieldKind::new(&message.get_field(number)?)).collect())
    }
}

impl FieldKind {
    fn new(field: &FieldDescriptor) -> Option<Self> {
        let numbers = |bytes, wire_bytes| Self::Numbers { bytes, wire_bytes };
        Some(match field.kind() {
            Kind::Message(message) => {
                Self::Message { layout: MessageLayout::new(&message), is_repeated: field.is_list() || field.is_map() }
            }
            Kind::String => Self::Text,
            _ if !field.is_list() => return None,
            _ if ["shape", "dims"].contains(&field.name()) => Self::Shape,
            Kind::Bytes if field.name() == "bytes_contents" => Self::Strings,
            Kind::Bytes => Self::RawTensors,
            Kind::Bool => numbers(1, None),
            Kind::Float => numbers(4, Some(4)),
            Kind::Double => numbers(8, Some(8)),
            Kind::Int32 | Kind::Uint32 => numbers(4, None),
            _ => numbers(8, None),
        })
    }
}

/// The incremental limit check of one message, which may be fed in parts as it is decompressed.
pub(crate) struct MessageLimitCheck {
    layout: &'static MessageLayout,
    limits: RequestSizeLimits,
    /// Where the first field that has not been checked begins.
    checked: BufferPosition,
    keys: usize,
    entries: usize,
    /// The bytes that decoding will allocate, besides the message itself.
    pub(crate) decoded_bytes: usize,
}

/// The shape and element count found so far in one input tensor.
#[derive(Default)]
struct ShapeAndElementCount {
    shape: Vec<i64>,
    elements: usize,
}

impl MessageLimitCheck {
    pub(crate) fn new(layout: &'static MessageLayout, limits: RequestSizeLimits) -> Self {
        Self { layout, limits, checked: BufferPosition::default(), keys: 0, entries: 0, decoded_bytes: 0 }
    }

    /// Checks the fields that have fully arrived. `pieces` are the message so far, `length` bytes in all. Returns a
    /// lower bound on the message's final length.
    pub(crate) fn advance(&mut self, pieces: &[Bytes], length: usize) -> Result<usize> {
        let mut reader = ProtobufWireReader { pieces, at: self.checked };
        while let Some((key, end)) = reader.key() {
            if end > length {
                return Ok(end);
            }
            self.field(self.layout, key, &mut reader, end, &mut ShapeAndElementCount::default())?;
            self.checked = reader.at;
        }
        Ok(length)
    }

    fn message(
        &mut self,
        layout: &MessageLayout,
        reader: &mut ProtobufWireReader,
        end: usize,
        tensor: &mut ShapeAndElementCount,
    ) -> Result<()> {
        while reader.at.total < end {
            let (key, field_end) = reader.key().filter(|&(_, field_end)| field_end <= end).ok_or_else(malformed)?;
            self.field(layout, key, reader, field_end, tensor)?;
        }
        Ok(())
    }

    fn field(
        &mut self,
        layout: &MessageLayout,
        key: u64,
        reader: &mut ProtobufWireReader,
        end: usize,
        tensor: &mut ShapeAndElementCount,
    ) -> Result<()> {
        let number = (key >> 3) as usize;
        let wire_type = key & 7;
        let length = end - reader.at.total;
        if number == 0 || ![VARINT, FIXED_64, DELIMITED, FIXED_32].contains(&wire_type) {
            return Err(malformed());
        }
        let field = layout.0.get(number).and_then(Option::as_ref);
        if !matches!((field, length), (Some(FieldKind::Strings), _) | (Some(FieldKind::Numbers { .. }), 1..)) {
            self.keys += 1;
            self.limits.check_field_count(self.keys / KEYS_PER_FIELD)?;
        }
        match field {
            Some(FieldKind::Message { layout, is_repeated: true }) => {
                self.add_entry()?;
                self.message(layout, reader, end, &mut ShapeAndElementCount::default())?;
            }
            Some(FieldKind::Message { layout, .. }) => self.message(layout, reader, end, tensor)?,
            Some(FieldKind::RawTensors) => self.add_entry()?,
            Some(FieldKind::Text) => self.decoded_bytes += length,
            Some(FieldKind::Shape) => {
                while reader.at.total < end {
                    tensor.shape.push(reader.varint().ok_or_else(malformed)? as i64);
                    check_rank(tensor.shape.len())?;
                }
            }
            Some(&FieldKind::Numbers { bytes, wire_bytes }) => {
                let count = wire_bytes.map_or_else(|| reader.count_varints(end), |size| length / size);
                self.add_elements(tensor, count, bytes)?;
            }
            Some(FieldKind::Strings) => self.add_elements(tensor, 1, size_of::<Bytes>() + length)?,
            None => {}
        }
        if self.decoded_bytes > end + MAX_GROWTH_BYTES {
            let problem = format!("typed contents would grow by over {MAX_GROWTH_BYTES} bytes as they are decoded");
            return Err(Error::invalid(format!("{problem}; send raw_input_contents")));
        }
        reader.skip_to(end, |_| {});
        Ok(())
    }

    fn add_entry(&mut self) -> Result<()> {
        self.entries += 1;
        self.decoded_bytes += ENTRY_BYTES;
        self.limits.check_field_count(self.entries / ENTRIES_PER_FIELD)
    }

    fn add_elements(&mut self, tensor: &mut ShapeAndElementCount, count: usize, bytes: usize) -> Result<()> {
        let before = tensor.elements;
        tensor.elements += count;
        self.decoded_bytes += count * bytes;
        if before / MIN_COMPARED_ELEMENTS == tensor.elements / MIN_COMPARED_ELEMENTS {
            return Ok(());
        }
        // The shape is known by now: encoders write it before the contents, since its field number is lower.
        let shape = decode_shape(&tensor.shape)?;
        if shape.iter().fold(1_usize, |product, &size| product.saturating_mul(size)) < tensor.elements {
            check_count(&shape, tensor.elements, "contents")?;
        }
        self.limits.check_elements(&shape)
    }
}

fn malformed() -> Error {
    Error::invalid("the message is not valid protobuf")
}

/// A position in a message that is split over several buffers.
#[derive(Clone, Copy, Default)]
struct BufferPosition {
    piece: usize,
    /// The byte offset within the current piece.
    offset: usize,
    /// The byte offset within the whole message.
    total: usize,
}

/// Reads protobuf's wire format across several buffers.
struct ProtobufWireReader<'a> {
    pieces: &'a [Bytes],
    at: BufferPosition,
}

impl<'a> ProtobufWireReader<'a> {
    /// Reads up to `most` bytes, or returns `None` at the end of the data.
    fn take(&mut self, most: usize) -> Option<&'a [u8]> {
        while self.at.offset == self.pieces.get(self.at.piece)?.len() {
            self.at.piece += 1;
            self.at.offset = 0;
        }
        let rest = &self.pieces[self.at.piece][self.at.offset..];
        let taken = &rest[..most.min(rest.len())];
        self.at.offset += taken.len();
        self.at.total += taken.len();
        Some(taken)
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        // The varint is too long. As a key, 0 is then refused here; as a value, the decoder refuses it.
        Some(0)
    }

    /// Advances to the next field's value. Returns the field's key, and the offset at which the value ends.
    fn key(&mut self) -> Option<(u64, usize)> {
        let key = self.varint()?;
        let length = match key & 7 {
            VARINT => {
                let mut ahead = Self { ..*self };
                ahead.varint()?;
                ahead.at.total - self.at.total
            }
            FIXED_64 => 8,
            FIXED_32 => 4,
            DELIMITED => self.varint()? as usize,
            _ => 0,
        };
        Some((key, self.at.total.saturating_add(length)))
    }

    fn skip_to(&mut self, end: usize, mut look: impl FnMut(&[u8])) {
        while self.at.total < end
            && let Some(bytes) = self.take(end - self.at.total)
        {
            look(bytes);
        }
    }

    fn count_varints(&mut self, end: usize) -> usize {
        let mut count = 0;
        self.skip_to(end, |bytes| count += bytes.iter().filter(|&&byte| byte < 0x80).count());
        count
    }
}

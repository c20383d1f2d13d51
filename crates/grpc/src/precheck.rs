//! Applies the limits to a protobuf message before it is decoded, since two bytes of it can decode to hundreds.
//!
//! It reads only keys and lengths, and counts packed numbers. Other faults are left to the decoder.

use std::sync::LazyLock;

use bytes::Bytes;
use nereid_status::{Error, Result};
use nereid_wire::{Limits, check_count};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::POOL;
use crate::message::{check_rank, decode_shape};

/// For each of `Limits::max_fields`: a tensor's own parameters and raw contents are entries of lists too. The engine
/// applies the exact limit.
const ENTRIES_PER_FIELD: usize = 5;
/// The same for all keys, which cost time even if they decode to nothing.
const KEYS_PER_FIELD: usize = 128;
/// About what an entry of a list takes once it is decoded.
const ENTRY_BYTES: usize = 256;
/// Fewer elements are compared with their shape after decoding, where a mismatch does not end a stream.
const MIN_COMPARED_ELEMENTS: usize = 1 << 20;
/// How much more than its own length a message may decode to. A zero takes one byte as typed contents, and then eight.
const MAX_GROWTH_BYTES: usize = 256 << 20;

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// The fields of a message that take memory, by their numbers.
pub(crate) struct Layout(Vec<Option<Field>>);

enum Field {
    Message {
        layout: Layout,
        is_repeated: bool,
    },
    Text,
    /// A list of bytes that stay slices of the message.
    RawTensors,
    Shape,
    /// Of a tensor. `wire_bytes` is `None` for varints.
    Numbers {
        bytes: usize,
        wire_bytes: Option<usize>,
    },
    /// Of a tensor.
    Strings,
}

impl Layout {
    /// That of the method's request, if the method carries tensors or files. The others have a few names.
    pub(crate) fn of_large_method(name: &str) -> Option<&'static Self> {
        const LARGE: [&str; 5] = ["ModelInfer", "ModelStreamInfer", "Infer", "StreamInfer", "RepositoryModelLoad"];
        static LAYOUTS: LazyLock<Vec<(String, Layout)>> = LazyLock::new(|| {
            let methods = POOL.services().flat_map(|service| service.methods().collect::<Vec<_>>());
            methods
                .filter(|it| LARGE.contains(&it.name()))
                .map(|it| (it.name().into(), Layout::new(&it.input())))
                .collect()
        });
        LAYOUTS.iter().find(|(method, _)| method == name).map(|(_, layout)| layout)
    }

    fn new(message: &MessageDescriptor) -> Self {
        let last = message.fields().map(|field| field.number()).max().unwrap_or(0);
        Self((0..=last).map(|number| Field::new(&message.get_field(number)?)).collect())
    }
}

impl Field {
    fn new(field: &FieldDescriptor) -> Option<Self> {
        let numbers = |bytes, wire_bytes| Self::Numbers { bytes, wire_bytes };
        Some(match field.kind() {
            Kind::Message(message) => {
                Self::Message { layout: Layout::new(&message), is_repeated: field.is_list() || field.is_map() }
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

/// The check of one message, which may be given in parts as it is inflated.
pub(crate) struct Precheck {
    layout: &'static Layout,
    limits: Limits,
    /// Where the first field that has not been checked begins.
    checked: Position,
    keys: usize,
    entries: usize,
    /// What decoding allocates, besides the message itself.
    pub(crate) decoded_bytes: usize,
}

/// What an input has said of its tensor.
#[derive(Default)]
struct TensorSeen {
    shape: Vec<i64>,
    elements: usize,
}

impl Precheck {
    pub(crate) fn new(layout: &'static Layout, limits: Limits) -> Self {
        Self { layout, limits, checked: Position::default(), keys: 0, entries: 0, decoded_bytes: 0 }
    }

    /// Checks the fields that are whole. `pieces` are the message so far, and have `length` bytes. Gives the least
    /// length that the message will have.
    pub(crate) fn advance(&mut self, pieces: &[Bytes], length: usize) -> Result<usize> {
        let mut reader = Reader { pieces, at: self.checked };
        while let Some((key, end)) = reader.key() {
            if end > length {
                return Ok(end);
            }
            self.field(self.layout, key, &mut reader, end, &mut TensorSeen::default())?;
            self.checked = reader.at;
        }
        Ok(length)
    }

    fn message(&mut self, layout: &Layout, reader: &mut Reader, end: usize, tensor: &mut TensorSeen) -> Result<()> {
        while reader.at.total < end {
            let (key, field_end) = reader.key().filter(|&(_, field_end)| field_end <= end).ok_or_else(malformed)?;
            self.field(layout, key, reader, field_end, tensor)?;
        }
        Ok(())
    }

    fn field(
        &mut self,
        layout: &Layout,
        key: u64,
        reader: &mut Reader,
        end: usize,
        tensor: &mut TensorSeen,
    ) -> Result<()> {
        let (number, wire_type, length) = ((key >> 3) as usize, key & 7, end - reader.at.total);
        if number == 0 || ![VARINT, FIXED_64, DELIMITED, FIXED_32].contains(&wire_type) {
            return Err(malformed());
        }
        let field = layout.0.get(number).and_then(Option::as_ref);
        if !matches!((field, length), (Some(Field::Strings), _) | (Some(Field::Numbers { .. }), 1..)) {
            self.keys += 1;
            self.limits.check_field_count(self.keys / KEYS_PER_FIELD)?;
        }
        match field {
            Some(Field::Message { layout, is_repeated: true }) => {
                self.add_entry()?;
                self.message(layout, reader, end, &mut TensorSeen::default())?;
            }
            Some(Field::Message { layout, .. }) => self.message(layout, reader, end, tensor)?,
            Some(Field::RawTensors) => self.add_entry()?,
            Some(Field::Text) => self.decoded_bytes += length,
            Some(Field::Shape) => {
                while reader.at.total < end {
                    tensor.shape.push(reader.varint().ok_or_else(malformed)? as i64);
                    check_rank(tensor.shape.len())?;
                }
            }
            Some(&Field::Numbers { bytes, wire_bytes }) => {
                let count = wire_bytes.map_or_else(|| reader.count_varints(end), |size| length / size);
                self.add_elements(tensor, count, bytes)?;
            }
            Some(Field::Strings) => self.add_elements(tensor, 1, size_of::<Bytes>() + length)?,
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

    fn add_elements(&mut self, tensor: &mut TensorSeen, count: usize, bytes: usize) -> Result<()> {
        let before = tensor.elements;
        tensor.elements += count;
        self.decoded_bytes += count * bytes;
        if before / MIN_COMPARED_ELEMENTS == tensor.elements / MIN_COMPARED_ELEMENTS {
            return Ok(());
        }
        // Writers put the shape first, since its field has the lower number.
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

#[derive(Clone, Copy, Default)]
struct Position {
    piece: usize,
    /// Within that piece.
    offset: usize,
    /// Within the message.
    total: usize,
}

struct Reader<'a> {
    pieces: &'a [Bytes],
    at: Position,
}

impl<'a> Reader<'a> {
    /// Up to `most` bytes, or `None` at the end.
    fn take(&mut self, most: usize) -> Option<&'a [u8]> {
        while self.at.offset == self.pieces.get(self.at.piece)?.len() {
            (self.at.piece, self.at.offset) = (self.at.piece + 1, 0);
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
        // Too long. No key is 0, and the decoder refuses it as a value.
        Some(0)
    }

    /// Reads up to a field's value. Gives its key, and where the value ends.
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

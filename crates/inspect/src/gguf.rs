//! Reads the header of a GGUF file, llama.cpp's format: its metadata, its special tokens and the size of its weights.

use std::collections::BTreeMap;
use std::io::{self, BufReader, ErrorKind, Read, Seek};

/// Real headers take 2 to 20 MB, most of it the vocabulary.
const MAX_HEADER_BYTES: u64 = 256 << 20;
/// Real files have about 50 entries.
const MAX_ENTRIES: u64 = 10_000;
/// A list of numbers is kept only up to this length, which is enough for one for each layer.
const MAX_LIST: u64 = 1024;
const DEFAULT_ALIGNMENT: u64 = 32;

const STRING: u32 = 8;
const ARRAY: u32 = 9;
const TOKENS: &str = "tokenizer.ggml.tokens";
const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
/// The token types `UNKNOWN` and `CONTROL`.
const SPECIAL_TYPES: [f64; 2] = [2.0, 3.0];

/// The elements and the bytes in a block of each tensor type, by the type's number. Retired types have none.
#[rustfmt::skip]
const BLOCKS: [(u64, u64); 44] = [
    (1, 4), (1, 2), (32, 18), (32, 20), (1, 0), (1, 0), (32, 22), (32, 24), (32, 34), (32, 36), (256, 84),
    (256, 110), (256, 144), (256, 176), (256, 210), (256, 292), (256, 66), (256, 74), (256, 98), (256, 50), (32, 18),
    (256, 110), (256, 82), (256, 136), (1, 1), (1, 2), (1, 4), (1, 8), (1, 8), (256, 56), (1, 2), (1, 0), (1, 0),
    (1, 0), (256, 54), (256, 66), (1, 0), (1, 0), (1, 0), (32, 17), (64, 36), (128, 18), (64, 18), (1, 1),
];

#[derive(Clone, Debug, Default)]
pub struct GgufHeader {
    /// The entries that are text, such as `general.architecture`.
    pub texts: BTreeMap<String, String>,
    /// The entries that are a number, a boolean or a short list of those.
    pub numbers: BTreeMap<String, Vec<f64>>,
    /// The text of each special token, and of those that begin, end and pad a text, by id.
    pub special_tokens: BTreeMap<u32, String>,
    /// The number of weights in this file.
    pub parameters: u64,
}

impl GgufHeader {
    /// Fails with `InvalidData` for a damaged file, with a message that says how.
    pub(crate) fn read(mut file: impl Read + Seek, size: u64) -> io::Result<Self> {
        file.rewind()?;
        let mut reader = HeaderReader(BufReader::new(file).take(MAX_HEADER_BYTES));
        let mut header = Self::default();
        let end = header.read_all(&mut reader).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => damaged("it is cut off within its header".into()),
            _ => error,
        })?;
        if size < end { Err(damaged(format!("it is cut off: it has {size} of {end} bytes"))) } else { Ok(header) }
    }

    /// Returns where the weights end.
    fn read_all(&mut self, reader: &mut HeaderReader<impl Read>) -> io::Result<u64> {
        let (_magic, version) = (reader.u32()?, reader.u32()?);
        if !(2..=3).contains(&version) {
            return Err(damaged(format!("it has GGUF version {version}, and only 2 and 3 can be read")));
        }
        let (tensors, entries) = (reader.u64()?, reader.u64()?);
        if entries > MAX_ENTRIES {
            return Err(damaged(format!("it claims {entries} entries of metadata")));
        }
        self.read_metadata(reader, entries)?;
        let mut data_bytes = 0;
        for _ in 0..tensors {
            reader.bytes()?;
            let elements =
                (0..reader.u32()?).try_fold(1_u64, |all, _| reader.u64().map(|dim| all.saturating_mul(dim)))?;
            let (block, block_bytes) = BLOCKS.get(reader.u32()? as usize).copied().unwrap_or((1, 0));
            data_bytes = reader.u64()?.saturating_add((elements / block).saturating_mul(block_bytes)).max(data_bytes);
            self.parameters = self.parameters.saturating_add(elements);
        }
        let alignment =
            self.number("general.alignment").map_or(DEFAULT_ALIGNMENT, |number| (number as u32).max(1).into());
        let data_start = (MAX_HEADER_BYTES - reader.0.limit()).next_multiple_of(alignment);
        Ok(if tensors == 0 { 0 } else { data_start.saturating_add(data_bytes) })
    }

    fn read_metadata(&mut self, reader: &mut HeaderReader<impl Read>, entries: u64) -> io::Result<()> {
        // The tokens' texts, one after the other, and where each ends.
        let (mut texts, mut ends) = (Vec::new(), Vec::new());
        let mut special = Vec::new();
        for _ in 0..entries {
            let key = reader.text()?;
            let (kind, count) = match reader.u32()? {
                ARRAY => (reader.u32()?, Some(reader.u64()?)),
                kind => (kind, None),
            };
            for index in 0..count.unwrap_or(1) {
                match (kind, count) {
                    (STRING, None) => drop(self.texts.insert(key.clone(), reader.text()?)),
                    (STRING, _) if key == TOKENS => {
                        texts.extend(reader.bytes()?);
                        ends.push(texts.len());
                    }
                    (STRING, _) => drop(reader.bytes()?),
                    _ if key == TOKEN_TYPES => {
                        special.extend(SPECIAL_TYPES.contains(&reader.number(kind)?).then_some(index as u32))
                    }
                    (_, Some(count)) if count > MAX_LIST => drop(reader.number(kind)?),
                    _ => self.numbers.entry(key.clone()).or_default().push(reader.number(kind)?),
                }
            }
        }
        let named = ["bos", "eos", "padding"].map(|name| self.number(&format!("tokenizer.ggml.{name}_token_id")));
        for id in special.into_iter().chain(named.into_iter().flatten().map(|id| id as u32)) {
            let Some(&end) = ends.get(id as usize) else { continue };
            let start = id.checked_sub(1).map_or(0, |before| ends[before as usize]);
            self.special_tokens.insert(id, String::from_utf8_lossy(&texts[start..end]).into_owned());
        }
        Ok(())
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.numbers.get(key)?.first().copied()
    }
}

fn damaged(how: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, how)
}

/// Reads GGUF's little-endian values.
struct HeaderReader<R>(io::Take<R>);

impl<R: Read> HeaderReader<R> {
    fn array<const SIZE: usize>(&mut self) -> io::Result<[u8; SIZE]> {
        let mut bytes = [0; SIZE];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let (length, mut bytes) = (self.u64()?, Vec::new());
        self.0.by_ref().take(length).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    fn text(&mut self) -> io::Result<String> {
        self.bytes().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn number(&mut self, kind: u32) -> io::Result<f64> {
        Ok(match kind {
            0 | 7 => u8::from_le_bytes(self.array()?).into(),
            1 => i8::from_le_bytes(self.array()?).into(),
            2 => u16::from_le_bytes(self.array()?).into(),
            3 => i16::from_le_bytes(self.array()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.array()?).into(),
            6 => f32::from_le_bytes(self.array()?).into(),
            10 => self.u64()? as f64,
            11 => i64::from_le_bytes(self.array()?) as f64,
            12 => f64::from_le_bytes(self.array()?),
            _ => return Err(damaged(format!("its metadata has a value of the unknown type {kind}"))),
        })
    }
}

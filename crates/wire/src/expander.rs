//! Expands a body in short steps. Between them it is counted towards its limits, and dropped if its caller has left.

use std::io::{self, BufRead, ErrorKind, Read};
use std::mem;

use flate2::bufread::{GzDecoder, ZlibDecoder};

const STEP_OUTPUT_BYTES: usize = 1 << 20;
/// Output alone would not bound a step, since any amount of input can expand to nothing.
const STEP_INPUT_BYTES: usize = 256 << 10;

/// A compressed HTTP body or gRPC message, and how far it has been read.
pub enum Expander {
    Gzip(Box<GzDecoder<Rationed>>),
    Zlib(Box<ZlibDecoder<Rationed>>),
}

impl Expander {
    pub fn gzip(body: Vec<u8>) -> Self {
        Self::Gzip(Box::new(GzDecoder::new(Rationed { body, ..Rationed::default() })))
    }

    pub fn zlib(body: Vec<u8>) -> Self {
        Self::Zlib(Box::new(ZlibDecoder::new(Rationed { body, ..Rationed::default() })))
    }

    /// Adds to `output`, and says whether the body is over.
    pub fn step(&mut self, output: &mut Vec<u8>) -> io::Result<bool> {
        let input = match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Zlib(decoder) => decoder.get_mut(),
        };
        input.ration = STEP_INPUT_BYTES;
        match self.take(STEP_OUTPUT_BYTES as u64).read_to_end(output) {
            Ok(length) => Ok(length < STEP_OUTPUT_BYTES),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Read for Expander {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Zlib(decoder) => decoder.read(into),
            // gzip allows several members, and then zeros, which `MultiGzDecoder` refuses.
            Self::Gzip(decoder) => loop {
                let length = decoder.read(into)?;
                if length > 0 || into.is_empty() || decoder.get_ref().rest().iter().all(|&byte| byte == 0) {
                    return Ok(length);
                }
                let input = mem::take(decoder.get_mut());
                decoder.reset(input);
            },
        }
    }
}

/// Gives `WouldBlock` when its ration is spent, after which flate2 can go on where it was.
#[derive(Default)]
pub struct Rationed {
    body: Vec<u8>,
    position: usize,
    ration: usize,
}

impl Rationed {
    fn rest(&self) -> &[u8] {
        &self.body[self.position..]
    }
}

impl BufRead for Rationed {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.ration == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(self.rest().get(..self.ration).unwrap_or(self.rest()))
    }

    fn consume(&mut self, length: usize) {
        self.position += length;
        self.ration -= length;
    }
}

impl Read for Rationed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(into)?;
        self.consume(length);
        Ok(length)
    }
}

//! Decompresses a body in short steps, so that between them the caller can apply size limits or cancel.

use std::io::{self, BufRead, ErrorKind, Read};
use std::mem;

use flate2::bufread::{GzDecoder, ZlibDecoder};

const STEP_OUTPUT_BYTES: usize = 1 << 20;
/// The most input that one step reads. The output limit is not enough, since any amount of input can yield nothing.
const STEP_INPUT_BYTES: usize = 256 << 10;

/// An incremental decompressor for one HTTP body or gRPC message.
pub enum Decompressor {
    Gzip(Box<GzDecoder<ReadLimitedInput>>),
    Zlib(Box<ZlibDecoder<ReadLimitedInput>>),
}

impl Decompressor {
    pub fn gzip(body: Vec<u8>) -> Self {
        Self::Gzip(Box::new(GzDecoder::new(ReadLimitedInput { body, ..ReadLimitedInput::default() })))
    }

    pub fn zlib(body: Vec<u8>) -> Self {
        Self::Zlib(Box::new(ZlibDecoder::new(ReadLimitedInput { body, ..ReadLimitedInput::default() })))
    }

    /// Decompresses one step's worth onto `output`, and returns whether the body has ended.
    pub fn step(&mut self, output: &mut Vec<u8>) -> io::Result<bool> {
        let input = match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Zlib(decoder) => decoder.get_mut(),
        };
        input.budget = STEP_INPUT_BYTES;
        match self.take(STEP_OUTPUT_BYTES as u64).read_to_end(output) {
            Ok(length) => Ok(length < STEP_OUTPUT_BYTES),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Read for Decompressor {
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

/// Compressed input that returns `WouldBlock` once the step's budget is read. flate2 can resume after that error.
#[derive(Default)]
pub struct ReadLimitedInput {
    body: Vec<u8>,
    position: usize,
    budget: usize,
}

impl ReadLimitedInput {
    fn rest(&self) -> &[u8] {
        &self.body[self.position..]
    }
}

impl BufRead for ReadLimitedInput {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.budget == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(self.rest().get(..self.budget).unwrap_or(self.rest()))
    }

    fn consume(&mut self, length: usize) {
        self.position += length;
        self.budget -= length;
    }
}

impl Read for ReadLimitedInput {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(into)?;
        self.consume(length);
        Ok(length)
    }
}

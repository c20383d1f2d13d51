//! The compression formats that HTTP's `Content-Encoding` names.

use std::io::{self, Read};

use flate2::Compression;
use flate2::bufread::{GzEncoder, ZlibEncoder};

use crate::Decompressor;

/// A compression format of HTTP bodies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentCoding {
    Gzip,
    /// The zlib format, which HTTP calls `deflate`.
    Deflate,
}

impl ContentCoding {
    /// `Gzip` for `gzip`, and otherwise `Deflate`.
    pub fn named(name: &str) -> Self {
        if name == "gzip" { Self::Gzip } else { Self::Deflate }
    }

    pub fn decompressor(self, body: Vec<u8>) -> Decompressor {
        match self {
            Self::Gzip => Decompressor::gzip(body),
            Self::Deflate => Decompressor::zlib(body),
        }
    }

    pub fn compress(self, body: &[u8]) -> io::Result<Vec<u8>> {
        // Tensors shrink little further at the other levels, for several times the work.
        let level = Compression::fast();
        let mut compressed = Vec::new();
        match self {
            Self::Gzip => GzEncoder::new(body, level).read_to_end(&mut compressed),
            Self::Deflate => ZlibEncoder::new(body, level).read_to_end(&mut compressed),
        }?;
        Ok(compressed)
    }
}

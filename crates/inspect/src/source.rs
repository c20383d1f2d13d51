use std::io::{self, Read, Seek, SeekFrom};

/// Reads small ranges of a file. A range may lie beyond the end, since offsets come from the file itself.
pub(crate) struct FileRangeReader<F> {
    file: F,
    pub(crate) size: u64,
}

impl<F: Read + Seek> FileRangeReader<F> {
    pub(crate) fn new(mut file: F) -> io::Result<Self> {
        Ok(Self { size: file.seek(SeekFrom::End(0))?, file })
    }

    /// Reads as much of the range as the file has.
    pub(crate) fn read(&mut self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(offset.min(self.size)))?;
        self.file.by_ref().take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn into_inner(self) -> F {
        self.file
    }
}

pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

pub(crate) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
}

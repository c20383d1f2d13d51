//! Temporary files, for the parsers that take a path.

use std::io::Write;

use tempfile::NamedTempFile;

pub(crate) fn file(content: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content).unwrap();
    file
}

//! Recognizes the files of XGBoost, LightGBM and Treelite by their first bytes.

use std::io::{self, Read, Seek};

use crate::source::{FileRangeReader, u32_at, u64_at};
use crate::{FileFormat, FileHeaderInspection};

/// The size of the parameters that XGBoost's binary format starts with.
const XGBOOST_PARAMETER_BYTES: usize = 136;

pub(crate) fn inspect(
    head: &[u8],
    source: &mut FileRangeReader<impl Read + Seek>,
) -> io::Result<Option<FileHeaderInspection>> {
    let Some(kind) = identify(head) else { return Ok(None) };
    if kind == FileFormat::TreeliteCheckpoint && head[0] == 4 {
        match (CheckpointWalker { source, offset: 14 }).walk(head[12], head[13]) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Ok(Some(FileHeaderInspection::damaged(kind, "it is cut off")));
            }
            other => other?,
        }
    }
    Ok(Some(kind.into()))
}

fn identify(head: &[u8]) -> Option<FileFormat> {
    let has = |text: &[u8]| head.windows(text.len()).any(|window| window == text);
    match head {
        [b'{', b'L' | b'U' | b'i', ..] if has(b"\x07learner{") => Some(FileFormat::XgBoostUbj),
        _ if head.trim_ascii_start().starts_with(b"{") && has(b"\"learner\"") => Some(FileFormat::XgBoostJson),
        [b't', b'r', b'e', b'e', b'\r' | b'\n', ..] if has(b"\nnum_class=") => Some(FileFormat::LightGbm),
        _ if is_xgboost_binary(head) == Some(true) => Some(FileFormat::XgBoostBinary),
        _ => (is_treelite(head) == Some(true)).then_some(FileFormat::TreeliteCheckpoint),
    }
}

/// After the parameters come the objective's name and the booster's, each behind its length.
fn is_xgboost_binary(head: &[u8]) -> Option<bool> {
    let objective = head.strip_prefix(b"binf").unwrap_or(head).get(XGBOOST_PARAMETER_BYTES..)?;
    let booster = objective.get(8..)?.get(usize::try_from(u64_at(objective, 0)?).ok()?..)?;
    let name = booster.get(8..)?.get(..usize::try_from(u64_at(booster, 0)?).ok()?)?;
    Some(matches!(name, b"gbtree" | b"dart" | b"gblinear"))
}

/// A checkpoint has no magic number. It starts with Treelite's version, and the types of its thresholds and leaves.
fn is_treelite(head: &[u8]) -> Option<bool> {
    let version = (u32_at(head, 0)?, u32_at(head, 4)?, u32_at(head, 8)?);
    Some(matches!(version, (1..=9, 0..100, 0..100)) && matches!(head.get(12..14)?, [2 | 3, 1..=3]))
}

/// Steps over the arrays of a checkpoint of Treelite 4, whose own reader does not notice the end of the file.
struct CheckpointWalker<'a, F> {
    source: &'a mut FileRangeReader<F>,
    offset: u64,
}

impl<F: Read + Seek> CheckpointWalker<'_, F> {
    fn walk(&mut self, threshold_type: u8, leaf_type: u8) -> io::Result<()> {
        let [threshold, leaf] = [threshold_type, leaf_type].map(|code| if code == 3 { 8 } else { 4 });
        let trees = self.read_u64()?;
        self.skip(10, &[4, 4, 4, 4, 1])?;
        self.skip(8, &[8, 1])?;
        // Each part ends with counts of optional fields. Treelite is left to read a file that has any.
        let mut has_optional_fields = self.read_u32()? != 0;
        for _ in 0..trees {
            if has_optional_fields {
                break;
            }
            self.skip(5, &[1, 4, 4, 4, 1, leaf, threshold, 1, 1, leaf, 8, 8, 4, 8, 8, 8, 1, 8, 1, 8, 1])?;
            has_optional_fields = self.read_u64()? != 0;
        }
        Ok(())
    }

    /// Skips some bytes of scalars, and then an array for each size of element.
    fn skip(&mut self, scalar_bytes: u64, element_sizes: &[u64]) -> io::Result<()> {
        self.offset = self.offset.saturating_add(scalar_bytes);
        for &size in element_sizes {
            let bytes = self.read_u64()?.saturating_mul(size);
            self.offset = self.offset.saturating_add(bytes);
        }
        Ok(())
    }

    fn read_u32(&mut self) -> io::Result<u32> {
        let value = u32_at(&self.source.read(self.offset, 4)?, 0).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.offset += 4;
        Ok(value)
    }

    fn read_u64(&mut self) -> io::Result<u64> {
        let value = u64_at(&self.source.read(self.offset, 8)?, 0).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.offset += 8;
        Ok(value)
    }
}

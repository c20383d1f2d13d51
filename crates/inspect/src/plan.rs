//! The headers of TensorRT plans. The format is undocumented, and this was read from real files, so it serves to
//! explain a failure. A plan is never refused here for its version or its GPU.
//!
//! From 8.6 a plan is a container: `ftrt` (`vtrt` for RTX), a u64 count of sections at 8, its u64 size at 16, the
//! builder's version at 24, and a table of sections. Its `NGNE` section is an archive that begins with `ptrt`, which
//! from 7.0 to 8.5 was the whole file. An archive's payload is a run of 4-byte tags, each with a value.

use std::io::{self, Read, Seek};

use crate::source::{FileRangeReader, u32_at, u64_at};
use crate::{FileFormat, FileHeaderInspection};

/// Which layout a TensorRT plan has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnginePlanLayout {
    /// Before TensorRT 7.0, a plan had no magic number and began with its size.
    Legacy,
    Archive,
    Container,
    RtxContainer,
    /// An unknown magic number that ends in `trt`.
    Unknown,
}

/// What the header of a TensorRT plan, a serialized engine, states.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnginePlanHeader {
    pub generation: EnginePlanLayout,
    /// Where the plan starts in the file, after any prefix that an exporter wrote.
    pub offset: u64,
    pub builder_version: Option<[u8; 4]>,
    pub serialization_version: Option<u32>,
    pub compute_capability: Option<(u32, u32)>,
    pub stated_size: Option<u64>,
}

const HEAD_BYTES: u64 = 4096;
const SECTION_BYTES: usize = 24;
/// The compute capability's offset in the payload, as seen in plans from TensorRT versions 7.x, 8.0 to 8.2, 8.6 to
/// 10.3, and 10.15, in that order.
const CAPABILITY_OFFSETS: [usize; 4] = [28, 32, 44, 152];

pub(crate) fn inspect(source: &mut FileRangeReader<impl Read + Seek>) -> io::Result<Option<FileHeaderInspection>> {
    let mut head = source.read(0, HEAD_BYTES)?;
    let mut offset = 0;
    // Ultralytics writes a length and that much JSON first.
    if let (Some(length), Some(b"{\"" | b"{}")) = (u32_at(&head, 0), head.get(4..6)) {
        offset = 4 + u64::from(length);
        if offset + 4 > source.size && length < 1 << 24 {
            return Ok(Some(FileHeaderInspection::damaged(
                FileFormat::TensorRtPlan,
                "it is cut off inside an exporter's JSON prefix",
            )));
        }
        head = source.read(offset, HEAD_BYTES)?;
    }
    let size = source.size.saturating_sub(offset);
    let generation = match &head[..] {
        [b'p', b't', b'r', b't', ..] => EnginePlanLayout::Archive,
        [b'f', b't', b'r', b't', ..] => EnginePlanLayout::Container,
        [b'v', b't', b'r', b't', ..] => EnginePlanLayout::RtxContainer,
        [b'a'..=b'z', b't', b'r', b't', 0, ..] => EnginePlanLayout::Unknown,
        _ if u64_at(&head, 0) == Some(size) && size > 64 => EnginePlanLayout::Legacy,
        _ => return Ok(None),
    };
    let mut plan = EnginePlanHeader {
        generation,
        offset,
        builder_version: None,
        serialization_version: None,
        compute_capability: None,
        stated_size: None,
    };
    let mut bad_section = false;
    match generation {
        EnginePlanLayout::Legacy => plan.stated_size = Some(size),
        EnginePlanLayout::Unknown => {}
        EnginePlanLayout::Archive => plan.stated_size = plan.read_archive(&head),
        EnginePlanLayout::Container | EnginePlanLayout::RtxContainer => {
            plan.stated_size = u64_at(&head, 16);
            if let Some((start, length)) = engine_section(&head) {
                bad_section = start.saturating_add(length) > size;
                plan.read_archive(&source.read(offset.saturating_add(start), HEAD_BYTES)?);
            }
            plan.builder_version = head.get(24..).and_then(<[u8]>::first_chunk).copied();
        }
    }
    let damage = match plan.stated_size {
        Some(stated) if stated > size => {
            Some(format!("it is cut off: its header states {stated} bytes, and it has {size}"))
        }
        Some(stated) if stated < size => Some(format!("its header states {stated} bytes, but it has {size}")),
        _ if size < 64 => Some(format!("it is cut off inside its header, after {size} bytes")),
        _ => bad_section.then(|| "its engine section reaches past its end".into()),
    };
    Ok(Some(FileHeaderInspection { plan: Some(plan), damage, ..FileFormat::TensorRtPlan.into() }))
}

/// The offset and length of a container's engine section. The section table begins at 32, or for RTX at 64, so it is
/// searched in steps of 8.
fn engine_section(head: &[u8]) -> Option<(u64, u64)> {
    let count = u64_at(head, 8)?.min(64) as usize;
    let entry = (32..64 + count * SECTION_BYTES).step_by(8).find(|&at| head.get(at..at + 4) == Some(b"NGNE"))?;
    u64_at(head, entry + 8).zip(u64_at(head, entry + 16))
}

impl EnginePlanHeader {
    /// Reads the versions and the compute capability from an archive, and returns the size that it states.
    fn read_archive(&mut self, archive: &[u8]) -> Option<u64> {
        // A tag is its type, a flag and `01 00`. The payload opens with the version, as four values of type 2.
        let has_tag =
            |at: usize, kind: u8| matches!(archive.get(at..at + 4), Some(&[found, 0 | 0x80, 1, 0]) if found == kind);
        let payload = [24, 20].into_iter().find(|start| (0..4).all(|part| has_tag(start + 5 * part, 2)))?;
        let version = [0, 1, 2, 3].map(|part| archive.get(payload + 5 * part + 4).copied().unwrap_or(0));
        let (serialization_at, size_at) = match payload {
            20 => (4, 8),
            _ if version[0] < 8 => (8, 12),
            _ => (8, 16),
        };
        self.builder_version = Some(version);
        self.serialization_version = u32_at(archive, serialization_at);
        // An RTX plan runs on many GPUs, so it states no compute capability.
        if self.generation != EnginePlanLayout::RtxContainer {
            self.compute_capability = CAPABILITY_OFFSETS.iter().map(|offset| payload + offset).find_map(|at| {
                let (major, minor) = u32_at(archive, at).zip(u32_at(archive, at + 8))?;
                (has_tag(at - 4, 7) && has_tag(at + 4, 7) && (3..20).contains(&major) && minor < 10)
                    .then_some((major, minor))
            });
        }
        Some(u64_at(archive, size_at)?.saturating_add(payload as u64))
    }
}

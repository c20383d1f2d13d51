//! Fuzzes `inspect`, which finds a file's format and whether it is complete.

use std::io::{self, Cursor, Read, Seek, SeekFrom};

use nereid_inspect::{FileFormat, FileHeaderInspection, inspect};

use super::{graphs, zip};
use crate::ParserCheck;
use crate::allocation::bounded;

pub(super) const ANY: ParserCheck = ParserCheck { check, seeds };

fn seeds() -> Vec<Vec<u8>> {
    let number = |value: usize| (value as u64).to_le_bytes();
    let mut payload = [8, 2, 3, 0].map(|part| [2, 0x80, 1, 0, part]).concat();
    payload.extend([[0x12, 0x80, 1, 0], [0x12, 0x80, 1, 0], [7, 0x80, 1, 0], [7, 0, 0, 0], [7, 0x80, 1, 0]].concat());
    payload.resize(64, 0);
    let archive = [&b"ptrt\0\0\0\0\xcd\0\0\0\0\0\0\0"[..], &number(payload.len()), &payload].concat();
    let table = [&b"NGNE\0\0\0\0"[..], &number(56), &number(archive.len())].concat();
    let container =
        [&b"ftrt\0\0\0\0"[..], &number(1), &number(56 + archive.len()), b"\x0a\x03\0\x1artrt", &table, &archive]
            .concat();
    let text = |text: &str| [&number(text.len()), text.as_bytes()].concat();
    let tokens = [&text("tokenizer.ggml.tokens")[..], b"\x09\0\0\0\x08\0\0\0", &number(1), &text("<s>")].concat();
    let first = [&text("tokenizer.ggml.bos_token_id")[..], b"\x04\0\0\0\0\0\0\0"].concat();
    let tensor = [&text("w")[..], b"\x01\0\0\0", &number(2), &[0; 12]].concat();
    let others = [
        [&b"GGUF\x03\0\0\0"[..], &number(1), &number(2), &tokens, &first, &tensor, &[0; 40]].concat(),
        [&b"\x02\0\0\0{}"[..], &container].concat(),
        container,
        archive,
        zip(&[("m/data.pkl", b"c__torch__.torch.classes.tensorrt"), ("m/constants.pkl", b"")]),
        zip(&[("m/archive_format", b"pt2"), ("m/models/model.json", b"")]),
    ];
    let graphs = [graphs::ONNX, graphs::OPENVINO, graphs::GRAPHDEF, graphs::SAVED_MODEL];
    graphs.iter().flat_map(|graph| (graph.seeds)()).chain(others).collect()
}

fn check(file: &[u8]) -> bool {
    let found = bounded(file, || inspect(Cursor::new(file))).expect("only the disk can fail");
    assert_eq!(format!("{found:?}"), format!("{:?}", inspect(ShortReadCursor(Cursor::new(file))).unwrap()));
    assert_eq!(found.kind == FileFormat::Empty, file.is_empty());
    if let FileHeaderInspection { plan: Some(plan), damage: None, .. } = &found {
        assert!(plan.stated_size.is_none_or(|stated| stated + plan.offset == file.len() as u64));
    }
    found.kind != FileFormat::Unknown && found.damage.is_none()
}

/// A reader that returns at most 7 bytes at a time, as a network file system's short reads may.
struct ShortReadCursor<'a>(Cursor<&'a [u8]>);

impl Read for ShortReadCursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(7).read(buffer)
    }
}

impl Seek for ShortReadCursor<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}

//! Fuzzes the parsers of model files, with no runtime loaded.

mod graphs;
mod headers;
mod torch;

use std::io::{Cursor, Write};

use zip::write::{SimpleFileOptions, ZipWriter};

use crate::Target;

pub(crate) const TARGET: Target = Target {
    name: "files",
    parsers: &[
        headers::ANY,
        graphs::ONNX,
        graphs::OPENVINO,
        graphs::GRAPHDEF,
        graphs::SAVED_MODEL,
        torch::CALL_SPEC,
        torch::LIMITS,
        torch::NAMES,
    ],
};

fn zip(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        writer.start_file(*name, SimpleFileOptions::default()).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

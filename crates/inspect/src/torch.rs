//! All of PyTorch's formats are zips with one root folder, and differ in their entries. Keras writes zips too.

use std::io::{Read, Seek};

use zip::ZipArchive;

use crate::{FileFormat, FileHeaderInspection};

/// How a pickle names the class of Torch-TensorRT's engines. It comes before the engine's bytes.
const TENSORRT_CLASS: &[u8] = b"__torch__.torch.classes.tensorrt";
const PICKLE_HEAD_BYTES: u64 = 1 << 20;

pub(crate) fn inspect_zip(file: impl Read + Seek) -> FileHeaderInspection {
    let Ok(mut zip) = ZipArchive::new(file) else {
        return FileHeaderInspection::damaged(
            FileFormat::Archive,
            "it is cut off: it begins as a zip, as PyTorch's files do, but has no end",
        );
    };
    if zip.index_for_name("model.weights.h5").is_some() {
        return FileFormat::Keras.into();
    }
    let find = |start: &str| {
        let matches = |name: &String| name.split_once('/').is_some_and(|(_, inner)| inner.starts_with(start));
        zip.file_names().flatten().map(String::from).find(matches)
    };
    let kinds = [
        ("constants.pkl", FileFormat::TorchScript),
        ("data/aotinductor/", FileFormat::AotiPackage),
        ("models/", FileFormat::TorchExport),
        ("data.pkl", FileFormat::TorchCheckpoint),
    ];
    let is_pt2 = find("archive_format").is_some();
    let kind =
        kinds.into_iter().find(|&(entry, kind)| find(entry).is_some() && (kind != FileFormat::TorchExport || is_pt2));
    let kind = kind.map_or(FileFormat::Archive, |(_, kind)| kind);

    let mut pickle = Vec::new();
    if let Some(name) = find("data.pkl").filter(|_| kind == FileFormat::TorchScript) {
        // PyTorch stores the pickle uncompressed. If it cannot be read, PyTorch will report that on load.
        let _ = zip.by_name(&name).map(|entry| entry.take(PICKLE_HEAD_BYTES).read_to_end(&mut pickle));
    }
    FileHeaderInspection {
        embeds_tensorrt: pickle.windows(TENSORRT_CLASS.len()).any(|text| text == TENSORRT_CLASS),
        ..kind.into()
    }
}

#![allow(clippy::unwrap_used)]

use std::io::{Cursor, Write};

use nereid_inspect::{EnginePlanLayout, FileFormat, FileHeaderInspection};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zip::write::{SimpleFileOptions, ZipWriter};

fn inspect(bytes: &[u8]) -> FileHeaderInspection {
    nereid_inspect::inspect(Cursor::new(bytes)).unwrap()
}

/// As TensorRT 8.2 wrote it for compute capability 7.0, or with a longer preamble as 10.3 did.
fn archive(version: [u8; 4], tags_before_capability: usize) -> Vec<u8> {
    let mut payload: Vec<u8> = version.iter().flat_map(|&part| [2, 0x80, 1, 0, part]).collect();
    payload.extend([0x12, 0x80, 1, 0].repeat(tags_before_capability));
    payload.extend([7, 0].iter().flat_map(|&part| [7, 0x80, 1, 0, part, 0, 0, 0]));
    payload.resize(200, 0);
    [b"ptrt\0\0\0\0\xcd\0\0\0\0\0\0\0", &200u64.to_le_bytes()[..], &payload].concat()
}

fn container() -> Vec<u8> {
    let engine = archive([10, 3, 0, 26], 5);
    let number = |value: usize| (value as u64).to_le_bytes();
    let table = [&b"NGNE\0\0\0\0"[..], &number(56), &number(engine.len())].concat();
    [&b"ftrt\0\0\0\0"[..], &number(1), &number(56 + engine.len()), b"\x0a\x03\0\x1artrt", &table, &engine].concat()
}

fn prefixed() -> Vec<u8> {
    [&b"\x0c\0\0\0{\"stride\":8}"[..], &container()].concat()
}

fn zip(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        writer.start_file(*name, SimpleFileOptions::default()).unwrap();
        writer.write_all(content.as_bytes()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn torchscript() -> Vec<u8> {
    zip(&[("m/data.pkl", "c__torch__.torch.classes.tensorrt\nEngine"), ("m/constants.pkl", "")])
}

const ONNX: &[u8] = include_bytes!("../../../model_repository/iris/1/model.onnx");

const IR: &[u8] = b"<?xml version=\"1.0\"?>\n<net name=\"m\" version=\"11\"><layers/></net>";
/// One node, `x`, which is a placeholder.
const GRAPHDEF: &[u8] = b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder";

fn saved_model() -> Vec<u8> {
    [b"\x08\x01\x12\x14\x12\x12", GRAPHDEF].concat()
}

fn sound_files() -> [Vec<u8>; 8] {
    let plan = archive([8, 2, 3, 0], 2);
    [plan, container(), prefixed(), torchscript(), ONNX.into(), IR.into(), GRAPHDEF.into(), saved_model()]
}

#[test]
fn each_generation_gives_its_version_and_gpu() {
    let expected = [
        (EnginePlanLayout::Archive, [8, 2, 3, 0], 0),
        (EnginePlanLayout::Container, [10, 3, 0, 26], 0),
        (EnginePlanLayout::Container, [10, 3, 0, 26], 16),
    ];
    for (file, (generation, version, offset)) in sound_files().iter().zip(expected) {
        let FileHeaderInspection { plan: Some(plan), damage: None, .. } = inspect(file) else {
            panic!("not a sound plan")
        };
        assert_eq!((plan.generation, plan.builder_version, plan.offset), (generation, Some(version), offset));
        assert_eq!(plan.compute_capability, Some((7, 0)));
    }
}

#[test]
fn what_is_passed_instead_of_a_plan_is_named() {
    let tar = [&[b'm'; 257][..], b"ustar"].concat();
    let files: [(&[u8], FileFormat); 22] = [
        (b"", FileFormat::Empty),
        (ONNX, FileFormat::Onnx),
        (IR, FileFormat::OpenVinoIr),
        (GRAPHDEF, FileFormat::GraphDef),
        (&saved_model(), FileFormat::SavedModel),
        (b"\x1c\0\0\0TFL3", FileFormat::TfLite),
        (b"\x89HDF\r\n\x1a\n", FileFormat::Keras),
        (&zip(&[("config.json", "{}"), ("model.weights.h5", "")]), FileFormat::Keras),
        (&torchscript(), FileFormat::TorchScript),
        (&zip(&[("archive/data.pkl", "")]), FileFormat::TorchCheckpoint),
        (b"\x80\x02\x8a\x0a", FileFormat::TorchCheckpoint),
        (b"\x80\x04\x95", FileFormat::Pickle),
        (&zip(&[("m/archive_format", "pt2"), ("m/models/model.json", "")]), FileFormat::TorchExport),
        (&zip(&[("m/archive_format", "pt2"), ("m/data/aotinductor/model/a.so", "")]), FileFormat::AotiPackage),
        (&zip(&[("repository/models/a/1/model.plan", "")]), FileFormat::Archive),
        (b"\x1f\x8b\x08", FileFormat::Archive),
        (&tar, FileFormat::Archive),
        (b"\x80\x02\0\0\0\0\0\0{\"weight\":", FileFormat::Safetensors),
        (b"version https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\n", FileFormat::GitLfsPointer),
        (b"\xef\xbb\xbf\n\n<!DOCTYPE html><html>", FileFormat::Html),
        (b"<?xml version=\"1.0\"?><Error><Code>AccessDenied</Code>", FileFormat::Html),
        (b"just some text", FileFormat::Unknown),
    ];
    for (file, kind) in files {
        let found = inspect(file);
        assert_eq!((found.kind, found.damage), (kind, None));
        assert_eq!(found.embeds_tensorrt, kind == FileFormat::TorchScript);
    }
}

#[test]
fn no_prefix_passes_for_a_sound_model() {
    for file in sound_files() {
        for length in 0..file.len() {
            let found = inspect(&file[..length]);
            let is_model = found.kind == inspect(&file).kind;
            assert!(!is_model || found.damage.is_some(), "{length} of {} bytes: {found:?}", file.len());
        }
    }
}

#[test]
fn a_wrong_size_gives_both_numbers() {
    assert_eq!(
        inspect(&container()[..100]).damage.unwrap(),
        "it is cut off: its header states 280 bytes, and it has 100"
    );
    assert_eq!(
        inspect(&[container(), vec![0]].concat()).damage.unwrap(),
        "its header states 280 bytes, but it has 281"
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_mutation_panics_or_hides_a_wrong_size(
        which in 0..8usize,
        changes in proptest::collection::vec((0..300usize, prop_oneof![Just(0xff), Just(0), any::<u8>()], 1..9usize), 1..5),
        keep in 0..600usize,
    ) {
        let mut file = sound_files()[which].clone();
        for (at, value, length) in changes {
            file.iter_mut().skip(at).take(length).for_each(|byte| *byte = value);
        }
        file.truncate(keep);
        if let FileHeaderInspection { plan: Some(plan), damage: None, .. } = inspect(&file) {
            prop_assert!(plan.stated_size.is_none_or(|stated| stated + plan.offset == file.len() as u64));
        }
    }
}

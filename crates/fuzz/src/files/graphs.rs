//! Fuzzes the model graph parsers, and every query that a load makes of a graph.

use std::io::Cursor;
use std::path::{Component, Path};

use nereid_inspect::{FileFormat, GraphDefWithBytes, IrSummary, OnnxGraph, OnnxSummary, SavedModelProto, inspect};
use prost::encoding::{bytes, int64};

use crate::allocation::bounded;
use crate::oracle::accepted;
use crate::{ParserCheck, scratch, texts};

pub(super) const ONNX: ParserCheck = ParserCheck { check: onnx, seeds: onnx_seeds };
pub(super) const OPENVINO: ParserCheck = ParserCheck { check: openvino, seeds: || texts(&[IR]) };
pub(super) const GRAPHDEF: ParserCheck = ParserCheck { check: graphdef, seeds: || vec![graphdef_seed()] };
pub(super) const SAVED_MODEL: ParserCheck = ParserCheck { check: saved_model, seeds: saved_model_seeds };

const IR: &str = r#"<net name="m"><layers>
<layer id="0" type="Parameter"><output><port id="0" precision="I32" names="x,a\,b"><dim>-1</dim><dim>2</dim>
<a layout="[N,C]"/></port></output></layer>
<layer id="1" type="NonZero"><output><port id="1" precision="FP32"><dim>?</dim></port></output></layer>
<layer id="2" type="Result" output_names="y"/><layer id="3" type="Const"><data offset="0" size="0"/></layer>
</layers><edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/>
<edge from-layer="1" from-port="1" to-layer="2" to-port="0"/></edges></net>"#;

/// Encodes a protobuf message whose fields are strings and messages.
macro_rules! fields {
    ($($number:literal: $value:expr),*) => {{
        let mut message = Vec::new();
        $(bytes::encode($number, &Vec::<u8>::from($value), &mut message);)*
        message
    }};
}

fn integer(number: u32, value: i64) -> Vec<u8> {
    let mut message = Vec::new();
    int64::encode(number, &value, &mut message);
    message
}

fn onnx_seeds() -> Vec<Vec<u8>> {
    let shape = fields!(2: fields!(1: fields!(2: "n"), 1: integer(1, 2), 1: fields!(2: "n")));
    let value = |name: &str| fields!(1: name, 2: fields!(1: [integer(1, 1), shape.clone()].concat()));
    let weights = fields!(8: "w", 13: fields!(1: "location", 2: "w.bin"), 13: fields!(1: "length", 2: "8"));
    let body = fields!(1: fields!(1: "x", 2: "z", 4: "NonZero"), 5: weights, 12: value("z"));
    let graph = fields!(1: fields!(1: "x", 2: "y", 4: "If", 5: fields!(6: body)), 11: value("x"), 12: value("y"));
    let model = [integer(1, 8), fields!(7: graph, 8: integer(2, 17))].concat();
    vec![model, include_bytes!("../../../../model_repository/iris/1/model.onnx").into()]
}

fn graphdef_seed() -> Vec<u8> {
    let datatype = fields!(1: "dtype", 2: integer(6, 1));
    let shape = fields!(7: fields!(2: integer(1, -1)));
    fields!(
        1: fields!(1: "x", 2: "Placeholder", 5: datatype, 5: fields!(1: "shape", 2: shape)),
        1: fields!(1: "y", 2: "Call", 3: "x:0", 3: "^x", 5: fields!(1: "f", 2: fields!(10: fields!(1: "f")))),
        2: fields!(1: fields!(1: fields!(1: "f"), 3: fields!(1: "z", 2: "UniqueV2"), 3: fields!(1: "r", 2: "f")))
    )
}

fn saved_model_seeds() -> Vec<Vec<u8>> {
    const INIT: &str = "__saved_model_init_op";
    let tensor = |key: &str| fields!(1: key, 2: [fields!(1: "x:0"), integer(2, 1)].concat());
    let asset = fields!(1: fields!(1: "path:0"), 2: "./a/words.txt");
    let current = fields!(5: fields!(1: INIT, 2: fields!(2: tensor(INIT))), 6: asset.clone());
    let collected = fields!(
        4: fields!(1: "saved_model_assets", 2: fields!(5: fields!(1: fields!(2: asset)))),
        4: fields!(1: "legacy_init_op", 2: fields!(1: fields!(1: "y")))
    );
    let graph = fields!(
        1: fields!(4: "serve"),
        2: graphdef_seed(),
        5: fields!(1: "serving_default", 2: fields!(1: tensor("in"), 2: tensor("out")))
    );
    [current, collected].map(|setup| [integer(1, 1), fields!(2: [&graph[..], &setup].concat())].concat()).into()
}

fn onnx(file: &[u8]) -> bool {
    let saved = scratch::file(file);
    let Some(graph) = bounded(file, || OnnxGraph::read(saved.path())) else { return false };
    let mut signature = graph.signature();
    OnnxSummary::of(&graph).mark_dependent_outputs(&mut signature);
    graph.external_files();
    for tensor in signature.inputs.iter().chain(&signature.outputs) {
        assert_eq!(tensor.axis_names.len(), tensor.dims.as_ref().map_or(0, Vec::len));
    }
    assert_not_cut_off(file, FileFormat::Onnx);
    true
}

/// Asserts that `inspect` does not report as truncated a file that prost has decoded.
fn assert_not_cut_off(file: &[u8], kind: FileFormat) {
    let found = inspect(Cursor::new(file)).unwrap();
    assert!(found.kind != kind || !found.damage.is_some_and(|damage| damage.contains("it needs")));
}

fn openvino(file: &[u8]) -> bool {
    let saved = scratch::file(file);
    let Some(ir) = bounded(file, || accepted(IrSummary::read(saved.path()))) else { return false };
    let signature = ir.signature();
    for tensor in signature.inputs.iter().chain(&signature.outputs) {
        assert!(!tensor.name.is_empty() && !tensor.name.contains('\0'));
    }
    true
}

fn graphdef(file: &[u8]) -> bool {
    let saved = scratch::file(file);
    let Some(graph) = bounded(file, || accepted(GraphDefWithBytes::read(saved.path()))) else { return false };
    assert_not_cut_off(file, FileFormat::GraphDef);
    assert_consistent(&graph);
    true
}

fn assert_consistent(graph: &GraphDefWithBytes) {
    let inputs = graph.describe().0.unwrap().inputs;
    let ends: Vec<_> = graph.ends().into_iter().map(String::from).collect();
    let needed: Vec<_> = graph.placeholders(&ends, &[]).into_iter().map(String::from).collect();
    assert!(needed.iter().all(|name| inputs.iter().any(|input| input.name == *name)));
    assert!(graph.placeholders(&ends, &needed).is_empty());
    ends.iter().for_each(|end| drop(graph.mixes_rows(end)));
}

fn saved_model(file: &[u8]) -> bool {
    let saved = scratch::file(file);
    let Some(model) = bounded(file, || accepted(SavedModelProto::read(saved.path()))) else { return false };
    assert_not_cut_off(file, FileFormat::SavedModel);
    model.describe();
    let Some(graph) = accepted(model.graph(&[])) else { return false };
    accepted(graph.graph_def()).inspect(assert_consistent);
    if let Some(signature) = accepted(graph.signature(None)) {
        let declared = signature.declared();
        let names = signature.tensor_names();
        assert_eq!([declared.inputs.len(), declared.outputs.len()], names.map(|side| side.len()));
    }
    let folder = Path::new("model.savedmodel");
    for (_, path) in accepted(graph.setup(folder)).into_iter().flatten().flat_map(|(_, fed)| fed) {
        let stays_inside = path.starts_with(folder) && path.components().all(|part| part != Component::ParentDir);
        assert!(stays_inside, "it would read {}", path.display());
    }
    true
}

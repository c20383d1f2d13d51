//! Reads a SavedModel's `saved_model.pb`: its graphs by tag, their signatures, and the operations that initialize them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use nereid_backend::{DeclaredTensor, Signature};
use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use prost::Message;

use crate::GraphDefWithBytes;
use crate::tensorflow::{TensorShape, declare, decode, read_file};

const DEFAULT_TAG: &str = "serve";
const DEFAULT_SIGNATURE: &str = "serving_default";
const INIT_OP: &str = "__saved_model_init_op";
const VARIABLES: &str = "variables/variables";

#[derive(Message)]
pub struct SavedModelProto {
    #[prost(message, repeated, tag = "2")]
    graphs: Vec<MetaGraphDef>,
}

#[derive(Message)]
pub struct MetaGraphDef {
    #[prost(message, tag = "1")]
    info: Option<MetaInfoDef>,
    #[prost(bytes = "bytes", tag = "2")]
    graph: Bytes,
    #[prost(message, tag = "3")]
    saver: Option<SaverDef>,
    #[prost(btree_map = "string, message", tag = "4")]
    collections: BTreeMap<String, CollectionDef>,
    #[prost(btree_map = "string, message", tag = "5")]
    signatures: BTreeMap<String, SignatureDef>,
    #[prost(message, repeated, tag = "6")]
    assets: Vec<AssetFileDef>,
}

#[derive(Message)]
struct MetaInfoDef {
    #[prost(string, repeated, tag = "4")]
    tags: Vec<String>,
}

#[derive(Message)]
struct SaverDef {
    #[prost(string, tag = "1")]
    path_tensor: String,
    #[prost(string, tag = "3")]
    restore_op: String,
}

#[derive(PartialEq, Message)]
struct CollectionDef {
    #[prost(message, tag = "1")]
    nodes: Option<NodeList>,
    #[prost(message, tag = "5")]
    anything: Option<AnyList>,
}

#[derive(PartialEq, Message)]
struct NodeList {
    #[prost(string, repeated, tag = "1")]
    names: Vec<String>,
}

#[derive(PartialEq, Message)]
struct AnyList {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Any>,
}

#[derive(PartialEq, Message)]
struct Any {
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(PartialEq, Message)]
pub struct SignatureDef {
    #[prost(btree_map = "string, message", tag = "1")]
    inputs: BTreeMap<String, TensorInfo>,
    #[prost(btree_map = "string, message", tag = "2")]
    outputs: BTreeMap<String, TensorInfo>,
}

#[derive(Clone, PartialEq, Message)]
struct TensorInfo {
    /// The tensor's name in the graph. Empty for a sparse or ragged tensor.
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "2")]
    datatype: i32,
    #[prost(message, tag = "3")]
    shape: Option<TensorShape>,
}

#[derive(Clone, Message)]
struct AssetFileDef {
    #[prost(message, tag = "1")]
    tensor: Option<TensorInfo>,
    #[prost(string, tag = "2")]
    file: String,
}

/// An operation to run once, and the file path to feed to each of the named tensors.
type InitOp = (String, Vec<(String, PathBuf)>);

fn has_checkpoint(folder: &Path) -> bool {
    folder.join(format!("{VARIABLES}.index")).exists()
}

impl SavedModelProto {
    pub fn read(file: &Path) -> Result<Self> {
        let model: Self = decode(read_file(file)?)?;
        let folder = file.parent().unwrap_or(file);
        if !has_checkpoint(folder) && model.graphs.iter().any(MetaGraphDef::needs_checkpoint) {
            return Err(Error::invalid(format!("its weights are in {VARIABLES}.*, which are not beside it"))
                .with_reason("weights-missing"));
        }
        Ok(model)
    }

    /// The graph with exactly these tags, or else the only one that has them all. No tags means `serve`.
    pub fn graph(&self, tags: &[String]) -> Result<&MetaGraphDef> {
        let default = [DEFAULT_TAG.into()];
        let tags = if tags.is_empty() { &default } else { tags };
        let has_all = |graph: &&MetaGraphDef| tags.iter().all(|tag| graph.tags().contains(tag));
        let fitting: Vec<_> = self.graphs.iter().filter(has_all).collect();
        let exact = fitting.iter().find(|graph| graph.tags().len() == tags.len());
        exact.or(fitting.first().filter(|_| fitting.len() == 1)).copied().ok_or_else(|| {
            let known: Vec<_> = self.graphs.iter().map(|graph| format!("'{}'", graph.tags().join(","))).collect();
            Error::invalid(format!("it has no graph tagged '{}', only {}", tags.join(","), known.join(" and ")))
                .with_reason("unknown-tag")
        })
    }

    /// The tensors that are served by default, if any are, and a note of each graph's signatures.
    pub fn describe(&self) -> (Option<Signature>, Vec<String>) {
        let served = self.graph(&[]).and_then(|graph| graph.signature(None)).ok();
        let note = |graph: &MetaGraphDef| {
            format!("tag {} has the signatures {}", graph.tags().join(","), graph.signature_names().join(", "))
        };
        (served.map(SignatureDef::declared), self.graphs.iter().map(note).collect())
    }
}

impl MetaGraphDef {
    pub fn graph_def(&self) -> Result<GraphDefWithBytes> {
        GraphDefWithBytes::parse(self.graph.clone())
    }

    /// Finds a signature. With no name, it is the only one, or else `serving_default`.
    pub fn signature(&self, name: Option<&str>) -> Result<&SignatureDef> {
        let names = self.signature_names();
        let name = name.unwrap_or(if let [only] = names[..] { only } else { DEFAULT_SIGNATURE });
        self.signatures.get(name).filter(|_| names.contains(&name)).ok_or_else(|| match names.join(", ") {
            known if known.is_empty() => Error::invalid("it was saved with no signature").with_reason("no-signatures"),
            known => {
                Error::invalid(format!("it has no signature '{name}', only {known}")).with_reason("unknown-signature")
            }
        })
    }

    /// The operations that restore the variables and fill the tables, in order. `folder` is the SavedModel's.
    pub fn setup(&self, folder: &Path) -> Result<Vec<InitOp>> {
        // TensorFlow 1 kept assets and the initialiser in collections.
        let packed = self.collections.get("saved_model_assets").and_then(|list| list.anything.as_ref());
        let mut assets = self.assets.clone();
        if let Some(packed) = packed.filter(|_| assets.is_empty()) {
            assets = packed.items.iter().map(|item| decode(item.value.clone())).collect::<Result<_>>()?;
        }
        let leads_out = |part: Component| !matches!(part, Component::Normal(_) | Component::CurDir);
        if let Some(AssetFileDef { file, .. }) =
            assets.iter().find(|asset| Path::new(&asset.file).components().any(leads_out))
        {
            return Err(Error::invalid(format!("its asset '{file:.200}' is outside its folder assets/")));
        }
        let place = |asset: AssetFileDef| Some((asset.tensor?.name, folder.join("assets").join(asset.file)));
        let assets: Vec<_> = assets.into_iter().filter_map(place).collect();

        let saver = self.saver.as_ref().filter(|_| has_checkpoint(folder));
        let restore = saver.map(|saver| {
            let checkpoint = (saver.path_tensor.clone(), folder.join(VARIABLES));
            (saver.restore_op.clone(), [&assets[..], &[checkpoint]].concat())
        });
        let collected = |key: &str| self.collections.get(key)?.nodes.as_ref()?.names.first();
        let init = self.signatures.get(INIT_OP).and_then(|signature| Some(&signature.outputs.get(INIT_OP)?.name));
        let init = init.or_else(|| collected("saved_model_main_op")).or_else(|| collected("legacy_init_op"));
        Ok(restore.into_iter().chain(init.map(|name| (name.clone(), assets))).collect())
    }

    fn needs_checkpoint(&self) -> bool {
        self.saver.is_some() && self.graph_def().is_ok_and(|graph| graph.has_variables())
    }

    fn tags(&self) -> &[String] {
        self.info.as_ref().map_or(&[], |info| &info.tags)
    }

    fn signature_names(&self) -> Vec<&str> {
        self.signatures.keys().map(String::as_str).filter(|name| !name.starts_with("__saved_model_")).collect()
    }
}

impl SignatureDef {
    /// The inputs and outputs, named by their keys in the signature.
    pub fn declared(&self) -> Signature {
        let side = |tensors: &BTreeMap<String, TensorInfo>| -> Vec<DeclaredTensor> {
            let datatype = |info: &TensorInfo| if info.name.is_empty() { 0 } else { info.datatype };
            tensors.iter().map(|(key, info)| declare(key, datatype(info), info.shape.as_ref())).collect()
        };
        Signature { inputs: side(&self.inputs), outputs: side(&self.outputs), max_batch_size: None }
    }

    /// The graph's names for the inputs and for the outputs, in the order of [`SignatureDef::declared`].
    pub fn tensor_names(&self) -> [Vec<String>; 2] {
        [&self.inputs, &self.outputs].map(|tensors| tensors.values().map(|info| info.name.clone()).collect())
    }
}

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use napi_derive::napi;
use nereid_backend_openvino::{self as openvino, Rows};
use nereid_status::Error;

use crate::backends::{ModelSource, RuntimeInfo};
use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::ticket::Ticket;

/// As `nereid_backend_openvino::Options`.
#[napi(object)]
pub struct OpenVinoOptions {
    pub device: String,
    pub properties: HashMap<String, String>,
    pub extensions: Vec<String>,
    #[napi(ts_type = "'as-saved' | 'free' | 'free-if-marked' | number")]
    pub rows: napi::Either<String, u32>,
    pub keeps_state: bool,
    pub max_run_bytes: f64,
    pub inputs: Vec<OpenVinoTensor>,
    pub outputs: Vec<OpenVinoTensor>,
}

#[napi(object)]
pub struct OpenVinoTensor {
    pub name: String,
    pub datatype: Option<String>,
    pub dims: Option<Vec<i64>>,
}

impl From<OpenVinoTensor> for openvino::WrittenTensor {
    fn from(OpenVinoTensor { name, datatype, dims }: OpenVinoTensor) -> Self {
        let dims = dims.map(|dims| dims.into_iter().map(|size| size.try_into().ok()).collect());
        Self { name, datatype: datatype.and_then(|name| name.parse().ok()), dims }
    }
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn load_open_vino(&mut self, library: String) -> Ticket<RuntimeInfo> {
        self.spawn(move |_| openvino::load_runtime(Path::new(&library)).map(RuntimeInfo::from))
    }

    #[napi(catch_unwind)]
    pub fn open_open_vino(&mut self, source: ModelSource, options: OpenVinoOptions) -> Ticket<StagedModel> {
        let options = openvino::Options {
            device: options.device,
            properties: options.properties.into_iter().collect(),
            extensions: options.extensions.into_iter().map(PathBuf::from).collect(),
            rows: match options.rows {
                napi::Either::A(rule) if rule == "free" => Rows::Free,
                napi::Either::A(rule) if rule == "free-if-marked" => Rows::FreeIfMarked,
                napi::Either::A(_) => Rows::AsSaved,
                napi::Either::B(size) => NonZeroUsize::new(size as usize).map_or(Rows::AsSaved, Rows::Exactly),
            },
            max_run_bytes: options.max_run_bytes as usize,
            keeps_state: options.keeps_state,
            inputs: options.inputs.into_iter().map(Into::into).collect(),
            outputs: options.outputs.into_iter().map(Into::into).collect(),
        };
        self.open(source, move |instances, log| {
            let (file, _) = instances.first().ok_or_else(|| Error::invalid("the model has no instance to run on"))?;
            openvino::open(file, instances.len(), &options, log)
        })
    }
}

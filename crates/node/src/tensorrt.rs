//! The calls that load TensorRT, build engines and open them.

use std::path::{Path, PathBuf};

use napi_derive::napi;
use nereid_backend_tensorrt as tensorrt;
use nereid_cuda::{Placement, pause_captures};
use nereid_status::{Error, Result};

use crate::backends::{ModelSource, labelled};
use crate::handle::EngineHandle;
use crate::loading::StagedModel;
use crate::ticket::Ticket;

#[napi(object)]
pub struct EngineBuild {
    pub label: String,
    pub onnx: String,
    pub output: String,
    pub gpu: Option<u32>,
    pub parser_library: String,
    pub settings: BuildSettings,
}

#[napi(object)]
pub struct BuildSettings {
    #[napi(ts_type = "'FP16' | 'BF16'")]
    pub precision: Option<String>,
    pub workspace_bytes: Option<i64>,
    pub optimization_level: Option<u8>,
    pub profiles: Vec<ProfileEntry>,
}

#[napi(object)]
pub struct ProfileEntry {
    pub profile: u16,
    pub input: String,
    pub min: Vec<i64>,
    pub opt: Vec<i64>,
    pub max: Vec<i64>,
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn tensor_rt_version(&mut self, library: String) -> Ticket<Vec<i32>> {
        self.spawn(move |_| tensorrt::library_version(Path::new(&library)).map(Vec::from))
    }

    #[napi(catch_unwind)]
    pub fn load_tensor_rt(&mut self, bridge: String, plugins: Option<String>) -> Ticket<()> {
        self.spawn(move |engine| {
            tensorrt::load_runtime(Path::new(&bridge), plugins.as_deref().map(Path::new), &engine.shared.log)
        })
    }

    #[napi(catch_unwind)]
    pub fn load_tensor_rt_plugins(&mut self, library: String) -> Ticket<()> {
        self.spawn(move |_| tensorrt::load_plugins(Path::new(&library)))
    }

    #[napi(catch_unwind)]
    pub fn build_engine(&mut self, build: EngineBuild) -> Ticket<()> {
        let BuildSettings { precision, workspace_bytes, optimization_level, profiles } = build.settings;
        let entry =
            |ProfileEntry { profile, input, min, opt, max }| tensorrt::ProfileEntry { profile, input, min, opt, max };
        let options = tensorrt::BuildOptions {
            parser_library: PathBuf::from(build.parser_library),
            profiles: profiles.into_iter().map(entry).collect(),
            precision: match precision.as_deref() {
                Some("FP16") => tensorrt::Precision::Fp16,
                Some("BF16") => tensorrt::Precision::Bf16,
                _ => tensorrt::Precision::AsWritten,
            },
            workspace_bytes,
            optimization_level,
        };
        self.spawn(move |engine| {
            let gpu = build.gpu.map(|ordinal| engine.gpus.open(ordinal)).transpose()?;
            let log = labelled(&engine.shared.log, build.label);
            let _pause = pause_captures();
            tensorrt::build(Path::new(&build.onnx), Path::new(&build.output), gpu.as_ref(), &options, &log)
        })
    }

    #[napi(catch_unwind)]
    pub fn open_tensor_rt(&mut self, source: ModelSource, allow_host_code: bool) -> Ticket<StagedModel> {
        let profiles: Vec<_> = source.instances.iter().map(|instance| instance.profiles.clone()).collect();
        self.open(source, move |instances, _| {
            let plan = |((file, placement), profiles): (&(PathBuf, Placement), Vec<u32>)| {
                let Placement::Gpu(resources) = placement else {
                    return Err(Error::invalid("TensorRT runs only on a GPU"));
                };
                let profiles = profiles.into_iter().map(|profile| profile as usize).collect();
                Ok(tensorrt::InstanceOptions { file: file.clone(), resources: resources.clone(), profiles })
            };
            tensorrt::open(instances.iter().zip(profiles).map(plan).collect::<Result<_>>()?, allow_host_code)
        })
    }
}

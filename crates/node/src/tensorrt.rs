//! The calls that load TensorRT and build engines.

use std::path::Path;

use napi_derive::napi;
use nereid_backend_tensorrt as tensorrt;
use nereid_cuda::pause_captures;

use crate::backends::labelled;
use crate::backends::options::parse_options;
use crate::handle::EngineHandle;
use crate::ticket::AsyncCallTicket;

#[napi(object)]
pub struct EngineBuildRequest {
    pub label: String,
    pub onnx: String,
    pub output: String,
    pub gpu: Option<u32>,
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn tensor_rt_version(&mut self, library: String) -> AsyncCallTicket<Vec<i32>> {
        self.spawn(move |_| tensorrt::library_version(Path::new(&library)).map(Vec::from))
    }

    #[napi(catch_unwind)]
    pub fn load_tensor_rt(&mut self, bridge: String, plugins: Option<String>) -> AsyncCallTicket<()> {
        self.spawn(move |engine| {
            tensorrt::load_runtime(Path::new(&bridge), plugins.as_deref().map(Path::new), &engine.shared.log)
        })
    }

    #[napi(catch_unwind)]
    pub fn load_tensor_rt_plugins(&mut self, library: String) -> AsyncCallTicket<()> {
        self.spawn(move |_| tensorrt::load_plugins(Path::new(&library)))
    }

    /// Builds an engine from an ONNX file. `options` is the JSON of an `engineBuild.BuildOptions`.
    #[napi(catch_unwind)]
    pub fn build_engine(&mut self, build: EngineBuildRequest, options: String) -> AsyncCallTicket<()> {
        self.spawn(move |engine| {
            let options = parse_options(&options)?;
            let gpu = build.gpu.map(|ordinal| engine.gpus.open(ordinal)).transpose()?;
            let log = labelled(&engine.shared.log, build.label);
            let _pause = pause_captures();
            tensorrt::build(Path::new(&build.onnx), Path::new(&build.output), gpu.as_ref(), &options, &log)
        })
    }
}

//! Reads an engine's health, models, statistics and memory use, from any thread.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use napi::Env;
use napi_derive::napi;
use nereid_engine::LoadedModelVersion;
use nereid_status::Result;

use crate::failure::thrown;
use crate::handle::EngineHandle;
use crate::stats::{ModelStats, last_inference_ms, to_json};
use crate::ticket::AsyncCallTicket;

#[napi(object)]
pub struct EngineIdAndDescription {
    pub id: u32,
    pub description: String,
}

#[napi(object)]
pub struct GpuInfo {
    pub ordinal: u32,
    pub name: String,
    pub uuid: String,
    /// The CUDA compute capability, such as `8.6`.
    pub compute_capability: String,
    pub memory_bytes: f64,
}

/// The use of one memory pool, in bytes. The pinned host pool has no `gpu`.
#[napi(object)]
pub struct PoolUsage {
    pub gpu: Option<u32>,
    pub capacity: f64,
    pub used: f64,
    pub misses: f64,
}

/// A GPU's load, memory and power at one moment. What the driver does not report is absent.
#[napi(object)]
pub struct GpuMetrics {
    pub utilization: Option<f64>,
    pub total_bytes: Option<f64>,
    pub used_bytes: Option<f64>,
    pub watts: Option<f64>,
    pub limit_watts: Option<f64>,
    pub joules: Option<f64>,
}

#[napi]
impl EngineHandle {
    #[napi(catch_unwind)]
    pub fn engine_info(&self, env: &Env) -> napi::Result<EngineIdAndDescription> {
        self.engine()
            .map(|engine| EngineIdAndDescription { id: engine.id, description: engine.description.clone() })
            .map_err(thrown(env))
    }

    #[napi(catch_unwind, ts_return_type = "'ready' | 'not ready' | 'closing'")]
    pub fn health(&self) -> &'static str {
        match self.engine().ok().filter(|engine| !engine.closing.load(Ordering::Relaxed)) {
            Some(engine) if engine.ready.load(Ordering::Relaxed) => "ready",
            Some(_) => "not ready",
            None => "closing",
        }
    }

    /// The error that left a GPU unusable to this process, if there was one.
    #[napi(catch_unwind)]
    pub fn fatal_error(&self) -> Option<String> {
        nereid_cuda::fatal_error().map(ToString::to_string)
    }

    /// The JSON description of one version of a model, or of each version from the lowest to the highest.
    #[napi(catch_unwind)]
    pub fn describe(&self, env: &Env, name: String, version: Option<String>) -> napi::Result<Vec<String>> {
        let models = self.versions(&name, version.as_deref()).map_err(thrown(env))?;
        Ok(models.iter().map(|model| model.plan().description.clone()).collect())
    }

    #[napi(catch_unwind)]
    pub fn is_serving(&self, name: String) -> bool {
        self.engine().is_ok_and(|engine| engine.catalog.is_serving(&name))
    }

    /// Each served version's percentage of the requests that name none, if the model's traffic is split.
    #[napi(catch_unwind)]
    pub fn traffic_shares(&self, name: String) -> Option<Vec<(String, f64)>> {
        let shares = self.engine().ok()?.catalog.shares(&name)?;
        Some(shares.into_iter().map(|(version, share)| (version.to_string(), share)).collect())
    }

    /// Chooses a version as for a request that names none, for a call that must make several requests to one.
    #[napi(catch_unwind)]
    pub fn choose_version(&self, env: &Env, name: String) -> napi::Result<String> {
        Ok(self.engine().and_then(|engine| engine.catalog.choose_version(&name)).map_err(thrown(env))?.to_string())
    }

    /// The JSON of the `ModelStats` of one version of a model, or of each version, in an array.
    #[napi(catch_unwind)]
    pub fn statistics(&self, env: &Env, name: String, version: Option<String>) -> napi::Result<String> {
        let models = self.versions(&name, version.as_deref()).map_err(thrown(env))?;
        Ok(to_json(&models.iter().map(|model| ModelStats::of(model, None)).collect::<Vec<_>>()))
    }

    /// The JSON of the `ModelStats` of the served version that follows the given one, by name and then by version. An
    /// empty name comes before all others.
    #[napi(catch_unwind)]
    pub fn next_statistics(
        &self,
        env: &Env,
        name: String,
        version: String,
        quantiles: Option<Vec<f64>>,
    ) -> napi::Result<Option<String>> {
        let next = self.engine().map_err(thrown(env))?.catalog.next_after(&name, version.parse().unwrap_or(i64::MAX));
        Ok(next.map(|model| to_json(&ModelStats::of(&model, quantiles.as_deref()))))
    }

    /// When a model last ran, in milliseconds since the epoch. It is infinite while the model has requests, and 0 if it
    /// has never run or is not served.
    #[napi(catch_unwind)]
    pub fn last_use(&self, name: String) -> f64 {
        let last_use = |model: &Arc<LoadedModelVersion>| {
            if model.is_busy() { f64::INFINITY } else { last_inference_ms(&model.stats()) }
        };
        self.versions(&name, None).iter().flatten().map(last_use).fold(0.0, f64::max)
    }

    #[napi(catch_unwind)]
    pub fn pools(&self, env: &Env) -> napi::Result<Vec<PoolUsage>> {
        let pools = self.engine().map_err(thrown(env))?.gpus.pools().into_iter();
        let convert = |(gpu, usage): (Option<u32>, nereid_cuda::PoolUsage)| PoolUsage {
            gpu,
            capacity: usage.capacity as f64,
            used: usage.used as f64,
            misses: usage.misses as f64,
        };
        Ok(pools.map(convert).collect())
    }

    /// How many requests were refused before they reached a model, by reason.
    #[napi(catch_unwind)]
    pub fn refusals(&self, env: &Env) -> napi::Result<Vec<(String, f64)>> {
        Ok(self
            .engine()
            .map_err(thrown(env))?
            .refusals()
            .into_iter()
            .map(|(reason, count)| (reason, count as f64))
            .collect())
    }

    /// The bytes held by requests that have not started to run.
    #[napi(catch_unwind)]
    pub fn held_bytes(&self, env: &Env) -> napi::Result<f64> {
        Ok(self.engine().map_err(thrown(env))?.held_bytes() as f64)
    }

    #[napi(catch_unwind)]
    pub fn cached_bytes(&self, env: &Env) -> napi::Result<f64> {
        Ok(self.engine().map_err(thrown(env))?.shared.cache.used_bytes() as f64)
    }

    #[napi(catch_unwind)]
    pub fn read_gpu(&mut self, uuid: String) -> AsyncCallTicket<GpuMetrics> {
        self.spawn(move |_| {
            let nereid_cuda::GpuMetrics { utilization, total_bytes, used_bytes, watts, limit_watts, joules } =
                nereid_cuda::read_gpu(&uuid)?;
            let [total_bytes, used_bytes] = [total_bytes, used_bytes].map(|bytes| bytes.map(|bytes| bytes as f64));
            Ok(GpuMetrics { utilization, total_bytes, used_bytes, watts, limit_watts, joules })
        })
    }

    #[napi(catch_unwind)]
    pub fn list_gpus(&mut self) -> AsyncCallTicket<Vec<GpuInfo>> {
        let convert = |gpu: &nereid_cuda::GpuInfo| GpuInfo {
            ordinal: gpu.ordinal,
            name: gpu.name.clone(),
            uuid: gpu.uuid.clone(),
            compute_capability: format!("{}.{}", gpu.compute_capability.0, gpu.compute_capability.1),
            memory_bytes: gpu.memory_bytes as f64,
        };
        self.spawn(move |engine| Ok(engine.gpus.list()?.iter().map(convert).collect::<Vec<_>>()))
    }
}

impl EngineHandle {
    pub(crate) fn versions(&self, name: &str, version: Option<&str>) -> Result<Vec<Arc<LoadedModelVersion>>> {
        self.engine()?.catalog.versions(name, version)
    }
}

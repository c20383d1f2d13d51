//! What any thread can read of an engine.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use napi_derive::napi;
use nereid_engine::Model;
use nereid_status::Result;

use crate::port::{Port, thrown};
use crate::stats::ModelStats;

#[napi(object)]
pub struct EngineInfo {
    pub id: u32,
    pub description: String,
}

#[napi(object)]
pub struct Gpu {
    pub ordinal: u32,
    pub name: String,
    pub uuid: String,
    /// Such as `8.6`.
    pub compute_capability: String,
    pub memory_bytes: f64,
}

/// The pinned pool has no `gpu`.
#[napi(object)]
pub struct PoolUsage {
    pub gpu: Option<u32>,
    pub capacity: f64,
    pub used: f64,
    pub misses: f64,
}

/// As `nereid_cuda::GpuReading`.
#[napi(object)]
pub struct GpuReading {
    pub utilization: Option<f64>,
    pub total_bytes: Option<f64>,
    pub used_bytes: Option<f64>,
    pub watts: Option<f64>,
    pub limit_watts: Option<f64>,
    pub joules: Option<f64>,
}

#[napi]
impl Port {
    #[napi(catch_unwind)]
    pub fn engine_info(&self) -> napi::Result<EngineInfo, &'static str> {
        self.engine()
            .map(|engine| EngineInfo { id: engine.id, description: engine.description.clone() })
            .map_err(thrown)
    }

    #[napi(catch_unwind, ts_return_type = "'ready' | 'not ready' | 'closing'")]
    pub fn health(&self) -> &'static str {
        match self.engine().ok().filter(|engine| !engine.closing.load(Ordering::Relaxed)) {
            Some(engine) if engine.ready.load(Ordering::Relaxed) => "ready",
            Some(_) => "not ready",
            None => "closing",
        }
    }

    /// What left a GPU unusable to this process, if anything has.
    #[napi(catch_unwind)]
    pub fn fatal_error(&self) -> Option<String> {
        nereid_cuda::fatal_error().map(ToString::to_string)
    }

    /// The plans' descriptions, of one version or of all from the lowest to the highest.
    #[napi(catch_unwind)]
    pub fn describe(&self, name: String, version: Option<String>) -> napi::Result<Vec<String>, &'static str> {
        let models = self.models(Some(&name), version.as_deref()).map_err(thrown)?;
        Ok(models.iter().map(|model| model.plan().description.clone()).collect())
    }

    /// With no name, of every model.
    #[napi(catch_unwind)]
    pub fn statistics(
        &self,
        name: Option<String>,
        version: Option<String>,
    ) -> napi::Result<Vec<ModelStats>, &'static str> {
        Ok(self
            .models(name.as_deref(), version.as_deref())
            .map_err(thrown)?
            .iter()
            .map(|model| ModelStats::of(model))
            .collect())
    }

    #[napi(catch_unwind)]
    pub fn pools(&self) -> napi::Result<Vec<PoolUsage>, &'static str> {
        let pools = self.engine().map_err(thrown)?.gpus.pools().into_iter();
        let convert = |(gpu, usage): (Option<u32>, nereid_cuda::PoolUsage)| PoolUsage {
            gpu,
            capacity: usage.capacity as f64,
            used: usage.used as f64,
            misses: usage.misses as f64,
        };
        Ok(pools.map(convert).collect())
    }

    /// The requests that reached no model, by reason.
    #[napi(catch_unwind)]
    pub fn refusals(&self) -> napi::Result<Vec<(String, f64)>, &'static str> {
        Ok(self
            .engine()
            .map_err(thrown)?
            .refusals()
            .into_iter()
            .map(|(reason, count)| (reason, count as f64))
            .collect())
    }

    /// Of the requests that have not started.
    #[napi(catch_unwind)]
    pub fn held_bytes(&self) -> napi::Result<f64, &'static str> {
        Ok(self.engine().map_err(thrown)?.held_bytes() as f64)
    }

    #[napi(catch_unwind)]
    pub fn cached_bytes(&self) -> napi::Result<f64, &'static str> {
        Ok(self.engine().map_err(thrown)?.shared.cache.used_bytes() as f64)
    }

    /// The ticket's value is a `GpuReading`.
    #[napi(catch_unwind)]
    pub fn read_gpu(&mut self, uuid: String) -> u32 {
        self.spawn(move |_| {
            let nereid_cuda::GpuReading { utilization, total_bytes, used_bytes, watts, limit_watts, joules } =
                nereid_cuda::read_gpu(&uuid)?;
            let [total_bytes, used_bytes] = [total_bytes, used_bytes].map(|bytes| bytes.map(|bytes| bytes as f64));
            Ok(GpuReading { utilization, total_bytes, used_bytes, watts, limit_watts, joules })
        })
    }

    /// The ticket's value is a list of `Gpu`.
    #[napi(catch_unwind)]
    pub fn list_gpus(&mut self) -> u32 {
        let convert = |gpu: &nereid_cuda::GpuInfo| Gpu {
            ordinal: gpu.ordinal,
            name: gpu.name.clone(),
            uuid: gpu.uuid.clone(),
            compute_capability: format!("{}.{}", gpu.compute_capability.0, gpu.compute_capability.1),
            memory_bytes: gpu.memory_bytes as f64,
        };
        self.spawn(move |engine| Ok(engine.gpus.list()?.iter().map(convert).collect::<Vec<_>>()))
    }
}

impl Port {
    fn models(&self, name: Option<&str>, version: Option<&str>) -> Result<Vec<Arc<Model>>> {
        let catalog = &self.engine()?.catalog;
        name.map_or_else(|| Ok(catalog.all()), |name| catalog.versions(name, version))
    }
}

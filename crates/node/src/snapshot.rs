//! What any thread can read of an engine.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::UNIX_EPOCH;

use napi_derive::napi;
use nereid_engine::{ComputeStats, Model, Total};
use nereid_status::Result;

use crate::port::{Port, thrown};

#[napi(object)]
pub struct EngineInfo {
    pub id: u32,
    pub description: String,
}

#[napi(object)]
pub struct Gpu {
    pub ordinal: u32,
    pub name: String,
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

#[napi(object)]
pub struct ModelStats {
    pub name: String,
    pub version: String,
    /// Milliseconds since the epoch, or 0.
    pub last_inference: f64,
    pub inference_count: f64,
    pub execution_count: f64,
    pub success: Tally,
    pub fail: Tally,
    pub queue: Tally,
    pub compute: ComputeTallies,
    pub batches: Vec<BatchTallies>,
}

#[napi(object)]
pub struct Tally {
    pub count: f64,
    pub ns: f64,
}

#[napi(object)]
pub struct ComputeTallies {
    pub input: Tally,
    pub infer: Tally,
    pub output: Tally,
}

#[napi(object)]
pub struct BatchTallies {
    pub size: f64,
    pub compute: ComputeTallies,
}

impl From<Total> for Tally {
    fn from(total: Total) -> Self {
        Self { count: total.count as f64, ns: total.time.as_nanos() as f64 }
    }
}

impl From<ComputeStats> for ComputeTallies {
    fn from(stats: ComputeStats) -> Self {
        Self { input: stats.input.into(), infer: stats.infer.into(), output: stats.output.into() }
    }
}

fn model_stats(model: &Arc<Model>) -> ModelStats {
    let (plan, stats) = (model.plan(), model.stats());
    let since_epoch = stats.last_inference.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let batch = |(size, compute): (usize, ComputeStats)| BatchTallies { size: size as f64, compute: compute.into() };
    ModelStats {
        name: plan.name.to_string(),
        version: plan.version.to_string(),
        last_inference: since_epoch.unwrap_or_default().as_millis() as f64,
        inference_count: stats.inference_count as f64,
        execution_count: stats.execution_count as f64,
        success: stats.success.into(),
        fail: stats.fail.into(),
        queue: stats.queue.into(),
        compute: stats.compute.into(),
        batches: stats.batches.into_iter().map(batch).collect(),
    }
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
        Ok(self.models(name.as_deref(), version.as_deref()).map_err(thrown)?.iter().map(model_stats).collect())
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

    /// The ticket's value is a list of `Gpu`.
    #[napi(catch_unwind)]
    pub fn list_gpus(&mut self) -> u32 {
        let convert = |gpu: &nereid_cuda::GpuInfo| Gpu {
            ordinal: gpu.ordinal,
            name: gpu.name.clone(),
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

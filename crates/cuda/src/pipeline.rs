//! Three batches at once on one instance: while one computes, the next is copied in and the last is copied out.
//!
//! Each stage has its own stream, ordered by events, and its own thread. Gathering a batch and launching a model each
//! cost the CPU milliseconds, so one thread doing both would leave the GPU waiting.

mod in_flight;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use nereid_backend::{Batch, BatchResultSender, Instance, ShapePreference, spawn_thread};
use nereid_status::Result;

use self::in_flight::{BatchStageEvents, InFlightBatch};
use crate::graphs::GraphCachingModel;
use crate::{CapturableModel, GpuModel, InstanceGpuResources};

/// A GPU instance that overlaps the copy in, the compute and the copy out of consecutive batches.
pub struct PipelinedInstance {
    resources: Arc<InstanceGpuResources>,
    has_graphs: Arc<AtomicBool>,
    model_cache: ShapePreference,
    /// The event sets of finished batches. There are `DEPTH` sets, so waiting for one bounds the batches in flight.
    idle_events: Receiver<BatchStageEvents>,
    spare_events: Vec<BatchStageEvents>,
    to_launcher: Option<Sender<InFlightBatch>>,
    threads: Vec<JoinHandle<()>>,
}

impl PipelinedInstance {
    /// The batches that an instance holds at once.
    pub const DEPTH: usize = 3;

    pub fn with_graphs(resources: Arc<InstanceGpuResources>, model: impl CapturableModel) -> Result<Self> {
        let has_graphs = Arc::default();
        let graphs = GraphCachingModel::new(&resources, model, Arc::clone(&has_graphs));
        let mut pipeline = Self::new(resources, graphs)?;
        pipeline.has_graphs = has_graphs;
        Ok(pipeline)
    }

    pub fn new(resources: Arc<InstanceGpuResources>, mut model: impl GpuModel) -> Result<Self> {
        let spare_events = (0..Self::DEPTH).map(|_| BatchStageEvents::new(&resources)).collect::<Result<_>>()?;
        let model_cache = model.shape_cache();
        let device = Arc::clone(&resources.gpu.device);
        let (to_launcher, staged) = mpsc::channel::<InFlightBatch>();
        let (to_finisher, launched) = mpsc::channel::<InFlightBatch>();
        let (to_stager, idle_events) = mpsc::channel();
        // A send fails only if a thread has died, and then the dropped batch reports its own failure.
        let launcher = spawn_thread("nereid-launch", move || {
            // With no GPU current, a runtime would open GPU 0, even just to drop a model that has never run.
            let _ = device.make_current();
            for mut batch in staged {
                batch.launch(&mut model);
                let _ = to_finisher.send(batch);
            }
        })?;
        let finisher = spawn_thread("nereid-finish", move || {
            for batch in launched {
                batch.finish(|events| drop(to_stager.send(events)));
            }
        })?;
        Ok(Self {
            resources,
            has_graphs: Arc::default(),
            model_cache,
            idle_events,
            spare_events,
            to_launcher: Some(to_launcher),
            threads: vec![launcher, finisher],
        })
    }

    /// Waits until `sets` of events are spare, and so until the batches that held them have returned their memory.
    fn wait_for_spare(&mut self, sets: usize) {
        self.spare_events.extend(self.idle_events.iter().take(sets - self.spare_events.len()));
    }
}

impl Instance for PipelinedInstance {
    fn depth(&self) -> usize {
        Self::DEPTH
    }

    fn shape_cache(&self) -> ShapePreference {
        if self.has_graphs.load(Relaxed) { ShapePreference::Recurring } else { self.model_cache }
    }

    fn takes_device_tensors(&self) -> bool {
        true
    }

    fn submit(&mut self, batch: Batch, completion: BatchResultSender) {
        let Some(events) = self.spare_events.pop().or_else(|| self.idle_events.recv().ok()) else { return };
        let resources = Arc::clone(&self.resources);
        let batch = InFlightBatch::stage(resources, events, batch, completion, || self.wait_for_spare(Self::DEPTH - 1));
        if let Some(to_launcher) = &self.to_launcher {
            let _ = to_launcher.send(batch);
        }
    }
}

impl Drop for PipelinedInstance {
    fn drop(&mut self) {
        // The model must outlive the work that it queued.
        self.wait_for_spare(Self::DEPTH);
        self.to_launcher = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

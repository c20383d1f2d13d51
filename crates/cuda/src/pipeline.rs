//! Three batches at once on one instance: while one computes, the next is copied in and the last is copied out.
//!
//! Each step has its own stream, ordered by events, and its own thread. Gathering a batch and launching a model each
//! cost the CPU milliseconds, so one thread doing both would leave the GPU waiting.

mod flight;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use nereid_backend::{Batch, Completion, Instance, ShapeCache, spawn_thread};
use nereid_status::Result;

use self::flight::{Events, Flight};
use crate::graphs::Graphs;
use crate::{Capture, Kernel, Lane};

pub struct Pipeline {
    lane: Arc<Lane>,
    has_graphs: Arc<AtomicBool>,
    kernel_cache: ShapeCache,
    /// One set per batch that may be in flight, so waiting for a set is waiting for room.
    idle_events: Receiver<Events>,
    spare_events: Vec<Events>,
    to_launcher: Option<Sender<Flight>>,
    threads: Vec<JoinHandle<()>>,
}

impl Pipeline {
    /// The batches that an instance holds at once.
    pub const DEPTH: usize = 3;

    pub fn with_graphs(lane: Arc<Lane>, kernel: impl Capture) -> Result<Self> {
        let has_graphs = Arc::default();
        let graphs = Graphs::new(&lane, kernel, Arc::clone(&has_graphs));
        let mut pipeline = Self::new(lane, graphs)?;
        pipeline.has_graphs = has_graphs;
        Ok(pipeline)
    }

    pub fn new(lane: Arc<Lane>, mut kernel: impl Kernel) -> Result<Self> {
        let spare_events = (0..Self::DEPTH).map(|_| Events::new(&lane)).collect::<Result<_>>()?;
        let kernel_cache = kernel.shape_cache();
        let device = Arc::clone(&lane.gpu.device);
        let (to_launcher, staged) = mpsc::channel::<Flight>();
        let (to_finisher, launched) = mpsc::channel::<Flight>();
        let (to_stager, idle_events) = mpsc::channel();
        // A send fails only if a thread has died, and then the dropped flight reports its own failure.
        let launcher = spawn_thread("nereid-launch", move || {
            // A runtime that finds no GPU current opens the first, even to drop a model that has never run.
            let _ = device.make_current();
            for mut flight in staged {
                flight.launch(&mut kernel);
                let _ = to_finisher.send(flight);
            }
        })?;
        let finisher = spawn_thread("nereid-finish", move || {
            for flight in launched {
                flight.finish(|events| drop(to_stager.send(events)));
            }
        })?;
        Ok(Self {
            lane,
            has_graphs: Arc::default(),
            kernel_cache,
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

impl Instance for Pipeline {
    fn depth(&self) -> usize {
        Self::DEPTH
    }

    fn shape_cache(&self) -> ShapeCache {
        if self.has_graphs.load(Relaxed) { ShapeCache::Recurring } else { self.kernel_cache }
    }

    fn takes_device_tensors(&self) -> bool {
        true
    }

    fn submit(&mut self, batch: Batch, completion: Completion) {
        let Some(events) = self.spare_events.pop().or_else(|| self.idle_events.recv().ok()) else { return };
        let lane = Arc::clone(&self.lane);
        let flight = Flight::stage(lane, events, batch, completion, || self.wait_for_spare(Self::DEPTH - 1));
        if let Some(to_launcher) = &self.to_launcher {
            let _ = to_launcher.send(flight);
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // The kernel must outlive the work it queued.
        self.wait_for_spare(Self::DEPTH);
        self.to_launcher = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

//! Three batches at once on one instance: while one computes, the next is copied in and the last is copied out.
//!
//! Each step has its own stream, ordered by events, and its own thread. Gathering a batch and launching a model each
//! cost the CPU milliseconds, so one thread doing both would leave the GPU waiting.

mod flight;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use nereid_backend::{Batch, Completion, Instance, spawn_thread};
use nereid_status::Result;
use nereid_tensor::{DataType, Shape, Tensor};

use self::flight::{Events, Flight, Streams};
use crate::{Address, Gpu, StreamId};

const DEPTH: usize = 3;

/// A model on a GPU.
pub trait Kernel: Send + 'static {
    /// Queues the model's work on `stream`, and gives at least the wanted outputs. It should not wait for the GPU.
    ///
    /// The inputs stay valid until that work has run. An output must not be overwritten by a later launch.
    fn launch(&mut self, inputs: &[Option<Operand>], wanted: &[bool], stream: StreamId)
    -> Result<Vec<Option<Operand>>>;
}

#[derive(Clone)]
pub enum Operand {
    /// Strings never go to the device.
    Host(Tensor),
    Device(DeviceTensor),
}

#[derive(Clone)]
pub struct DeviceTensor {
    pub datatype: DataType,
    pub shape: Shape,
    pub address: Address,
    pub byte_size: usize,
    /// Keeps `byte_size` bytes at `address` alive.
    pub owner: Arc<dyn Send + Sync>,
}

pub struct Pipeline {
    streams: Arc<Streams>,
    /// One set per batch that may be in flight, so waiting for a set is waiting for room.
    idle_events: Receiver<Events>,
    spare_events: Vec<Events>,
    to_launcher: Option<Sender<Flight>>,
    threads: Vec<JoinHandle<()>>,
}

impl Pipeline {
    pub fn new(gpu: Gpu, mut kernel: impl Kernel) -> Result<Self> {
        let spare_events = (0..DEPTH).map(|_| Events::new(&gpu)).collect::<Result<_>>()?;
        let streams = Arc::new(Streams::new(gpu)?);
        let (to_launcher, staged) = mpsc::channel::<Flight>();
        let (to_finisher, launched) = mpsc::channel::<Flight>();
        let (to_stager, idle_events) = mpsc::channel();
        // A send fails only if a thread has died, and then the dropped flight reports its own failure.
        let launcher = spawn_thread("nereid-launch", move || {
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
            streams,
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
        DEPTH
    }

    fn submit(&mut self, batch: Batch, completion: Completion) {
        let Some(events) = self.spare_events.pop().or_else(|| self.idle_events.recv().ok()) else { return };
        let streams = Arc::clone(&self.streams);
        let flight = Flight::stage(streams, events, batch, completion, || self.wait_for_spare(DEPTH - 1));
        if let Some(to_launcher) = &self.to_launcher {
            let _ = to_launcher.send(flight);
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // The kernel must outlive the work it queued.
        self.wait_for_spare(DEPTH);
        self.to_launcher = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;

use nereid_backend::{FixedBatch, Log, OpenModel, spawn_thread};
use nereid_sched::RequestId;
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Bytes;
use nereid_wire::Request;
use parking_lot::Mutex;

use crate::exit::Busy;
use crate::queue::Queue;
use crate::{Plan, Responder, Stats, Timer, Warmup, admit, worker};

/// One version of a model, serving. Dropping it lets queued requests finish, without waiting for them.
pub struct Model {
    queue: Arc<Queue>,
    workers: Mutex<Vec<JoinHandle<()>>>,
}

/// A queued request.
pub struct Submission {
    queue: Weak<Queue>,
    id: RequestId,
}

impl Submission {
    /// Answers the request as cancelled, unless it has started.
    pub fn cancel(&self) {
        if let Some(queue) = self.queue.upgrade() {
            queue.cancel(self.id);
        }
    }
}

impl Model {
    /// Gives each instance a thread, and returns when all have warmed up.
    pub fn start(
        plan: Plan,
        open: Box<dyn OpenModel>,
        warmups: Vec<Warmup>,
        timer: Arc<Timer>,
        log: &Log,
    ) -> Result<Self> {
        let instances = open.instantiate(&plan.io())?;
        if instances.is_empty() {
            return Err(Error::invalid("the model has no instance to run on"));
        }
        let model = Self { queue: Queue::new(plan, timer), workers: Mutex::default() };
        let warmups: Arc<[Warmup]> = warmups.into();
        let (report, warmed) = mpsc::channel();
        for mut instance in instances {
            let (queue, warmups, report, log) = (model.queue.clone(), warmups.clone(), report.clone(), log.clone());
            if let Some(size) = queue.plan.fixed_batch {
                instance = Box::new(FixedBatch::new(instance, size));
            }
            model.workers.lock().push(spawn_thread("nereid-instance", move || {
                // On this thread, because runtimes set up handles and thread pools per thread.
                let warm_up = || warmups.iter().try_for_each(|sample| sample.run(&queue.plan, &mut *instance));
                let _ = report.send(contain_panic(warm_up));
                drop((report, warmups));
                worker::serve(&queue, &mut *instance, &log);
                let _busy = Busy::begin();
                drop(instance);
            })?);
        }
        drop(report);
        let results: Vec<Result<()>> = warmed.iter().collect();
        results.into_iter().collect::<Result<()>>().inspect_err(|_| model.close())?;
        Ok(model)
    }

    pub fn plan(&self) -> &Plan {
        &self.queue.plan
    }

    pub fn stats(&self) -> Stats {
        self.queue.stats.lock().clone()
    }

    /// The request for a body that is the model's only input, with no JSON.
    pub fn raw_request(&self, body: Bytes) -> Result<Request> {
        admit::raw_request(self.plan(), body)
    }

    /// `responder` is called exactly once. If that happens before this returns, there is no submission.
    pub fn submit(&self, request: Request, responder: Responder) -> Option<Submission> {
        match admit::admit(self.plan(), request.inputs, &request.outputs) {
            Ok(work) => {
                let id = self.queue.push(work, request.priority, request.timeout, responder)?;
                Some(Submission { queue: Arc::downgrade(&self.queue), id })
            }
            Err(error) => {
                responder(Err(error));
                None
            }
        }
    }

    /// Refuses new requests, and lets those already queued run.
    pub fn stop_admitting(&self) {
        self.queue.close();
    }

    /// Refuses new requests, and fails those that have not started.
    pub fn abort(&self) {
        self.queue.abort();
    }

    /// Stops admitting, and waits until every request is answered and the instances are gone.
    pub fn close(&self) {
        self.stop_admitting();
        for worker in self.workers.lock().drain(..) {
            let _ = worker.join();
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.stop_admitting();
    }
}

use std::mem;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use nereid_backend::{FixedBatch, OpenModel, spawn_thread};
use nereid_sched::RequestId;
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Bytes;
use nereid_wire::Request;
use parking_lot::Mutex;

use crate::exit::Busy;
use crate::queue::{Desk, Queue};
use crate::{Commons, Fault, Plan, Responder, Stats, Warmup, admit, worker};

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
    pub fn start(plan: Plan, open: Box<dyn OpenModel>, warmups: Vec<Warmup>, commons: &Arc<Commons>) -> Result<Self> {
        Self::start_with_stats(plan, open, warmups, commons, None)
    }

    pub(crate) fn start_with_stats(
        plan: Plan,
        open: Box<dyn OpenModel>,
        warmups: Vec<Warmup>,
        commons: &Arc<Commons>,
        stats: Option<Arc<Mutex<Stats>>>,
    ) -> Result<Self> {
        let seats = plan.claims.iter().map(|claim| commons.limiter.seat(claim.clone()));
        let mut seats = seats.collect::<Result<Vec<_>>>()?.into_iter();
        let instances = open.instantiate(&plan.io())?;
        if instances.is_empty() {
            return Err(Error::invalid("the model has no instance to run on"));
        }
        let stats = stats.unwrap_or_else(|| Arc::new(Mutex::new(Stats::new(&plan.metrics))));
        let model = Self { queue: Queue::new(plan, stats, commons), workers: Mutex::default() };
        let warmups: Arc<[Warmup]> = warmups.into();
        let (report, warmed) = mpsc::channel();
        for mut instance in instances {
            let (queue, warmups, report) = (model.queue.clone(), warmups.clone(), report.clone());
            if let Some(size) = queue.plan.fixed_batch {
                instance = Box::new(FixedBatch::new(instance, size));
            }
            let desk = Desk::new(instance.depth(), seats.next());
            model.workers.lock().push(spawn_thread("nereid-instance", move || {
                // On this thread, because runtimes set up handles and thread pools per thread.
                let warm_up = || warmups.iter().try_for_each(|sample| sample.run(&queue.plan, &mut *instance));
                let _ = report.send(contain_panic(warm_up));
                drop((report, warmups));
                worker::serve(&queue, &mut *instance, &Arc::new(desk));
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

    pub(crate) fn shared_stats(&self) -> Arc<Mutex<Stats>> {
        Arc::clone(&self.queue.stats)
    }

    /// How many requests have been accepted and not started.
    pub fn pending(&self) -> usize {
        self.queue.pending()
    }

    /// The request for a body that is the model's only input, with no JSON.
    pub fn raw_request(&self, body: Bytes) -> Result<Request> {
        admit::raw_request(self.plan(), body)
    }

    /// `responder` is called exactly once. If that happens before this returns, there is no submission.
    pub fn submit(&self, request: Request, responder: Responder) -> Option<Submission> {
        let (priority, timeout) = (request.priority, request.timeout);
        match contain_panic(|| admit::admit_request(self.plan(), &self.queue.commons.regions, request)) {
            Ok(work) => {
                let id = self.queue.push(work, priority, timeout, responder)?;
                Some(Submission { queue: Arc::downgrade(&self.queue), id })
            }
            Err(error) => {
                self.refuse(Fault::Invalid, error, responder);
                None
            }
        }
    }

    pub(crate) fn refuse(&self, fault: Fault, error: Error, responder: Responder) {
        self.queue.stats.lock().record_fault(fault, Duration::ZERO);
        responder(Err(error));
    }

    /// Refuses new requests, and lets those already queued run.
    pub(crate) fn stop_admitting(&self) {
        self.queue.close();
    }

    /// Lets go of models that the catalog no longer has, and waits until their instances are gone. Each goes on
    /// admitting until the last request that found it has been queued.
    pub fn retire(models: Vec<Arc<Self>>) {
        let workers: Vec<_> = models.into_iter().flat_map(|model| model.take_workers()).collect();
        workers.into_iter().for_each(|worker| drop(worker.join()));
    }

    fn take_workers(&self) -> Vec<JoinHandle<()>> {
        mem::take(&mut self.workers.lock())
    }

    /// Stops admitting, and waits until every request is answered and the instances are gone.
    pub fn close(&self) {
        self.stop_admitting();
        self.take_workers().into_iter().for_each(|worker| drop(worker.join()));
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.stop_admitting();
    }
}

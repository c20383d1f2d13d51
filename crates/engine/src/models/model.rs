use std::mem;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use nereid_backend::{FixedBatch, Handler, Instance, OpenModel, RuntimeUse, spawn_thread};
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Bytes;
use nereid_wire::{Request, SequenceId};
use parking_lot::Mutex;

use crate::activity::{Active, Activity};
use crate::ensemble::Ensemble;
use crate::execution::watchdog::Watchdog;
use crate::execution::{batch_loop, task_loop};
use crate::exit::Busy;
use crate::request::job::Work;
use crate::request::split::split;
use crate::request::validate;
use crate::scheduling::queue::{Desk, Queue};
use crate::{Caller, Commons, Engine, Fault, Owner, Plan, Stats, Warmup};

/// What does a model's work.
pub enum Source {
    /// Instances that take stacked tensors.
    Tensors(Box<dyn OpenModel>),
    /// Instances that take requests one by one.
    Requests(Vec<Box<dyn Handler>>),
    /// The plan's steps, which are found by name in this engine as each runs.
    Ensemble(Weak<Engine>),
}

/// One version of a model, serving. Dropping it lets its requests finish, without waiting for them.
pub struct Model {
    plan: Arc<Plan>,
    stats: Arc<Mutex<Stats>>,
    pub(crate) commons: Arc<Commons>,
    /// Whether tensors may come and go on a GPU.
    pub(crate) passes_on_device: bool,
    scheduler: Scheduler,
    /// Set if its instances take stacked tensors.
    watchdog: Option<Arc<Watchdog>>,
    remains: Mutex<Remains>,
}

enum Scheduler {
    Queue(Arc<Queue>),
    /// It counts as active for as long as it admits requests.
    Ensemble(Arc<Ensemble>, Mutex<Option<Active>>),
}

/// What outlives a [`Model`] until its last request is answered.
#[derive(Default)]
struct Remains {
    workers: Vec<JoinHandle<()>>,
    watchdog: Option<Arc<Watchdog>>,
    runs: Activity,
}

impl Remains {
    fn wait(self) {
        for (index, worker) in self.workers.into_iter().enumerate() {
            if self.watchdog.as_ref().is_none_or(|watchdog| watchdog.wait_for_end(index)) {
                drop(worker.join());
            }
        }
        self.runs.wait_until_idle();
    }
}

enum Runner {
    Tensors(Box<dyn Instance>),
    Requests(Box<dyn Handler>),
}

impl Model {
    /// Gives each instance a thread, and returns when all have warmed up. `stats` are those to go on with.
    pub fn start(
        plan: Plan,
        source: Source,
        warmups: Vec<Warmup>,
        commons: &Arc<Commons>,
        stats: Option<Arc<Mutex<Stats>>>,
    ) -> Result<Self> {
        let stats = stats.unwrap_or_else(|| Arc::new(Mutex::new(Stats::new(&plan.metrics))));
        let (plan, remains) = (Arc::new(plan), Remains::default());
        let runs = remains.runs.clone();
        let build = |scheduler, passes_on_device, watchdog: Option<Arc<Watchdog>>| Self {
            passes_on_device,
            plan: Arc::clone(&plan),
            stats: Arc::clone(&stats),
            commons: Arc::clone(commons),
            scheduler,
            remains: Mutex::new(Remains { watchdog: watchdog.clone(), ..remains }),
            watchdog,
        };
        let runners: Vec<Runner> = match source {
            Source::Ensemble(engine) => {
                let admitting = Mutex::new(Some(runs.begin()));
                let ensemble = Ensemble::new(Arc::clone(&plan), Arc::clone(&stats), engine, runs);
                return Ok(build(Scheduler::Ensemble(ensemble, admitting), false, None));
            }
            Source::Requests(handlers) => handlers.into_iter().map(Runner::Requests).collect(),
            Source::Tensors(open) => {
                let fit = |instance| match plan.fixed_batch {
                    Some(size) => Box::new(FixedBatch::new(instance, size)),
                    None => instance,
                };
                let instances = RuntimeUse::during(&plan.name, || open.instantiate(&plan.io()))?;
                instances.into_iter().map(fit).map(Runner::Tensors).collect()
            }
        };
        if runners.is_empty() {
            return Err(Error::invalid("the model has no instance to run on"));
        }
        let queue = Queue::new(Arc::clone(&plan), runners.len(), Arc::clone(&stats), commons);
        let is_on_gpu =
            |runner: &Runner| matches!(runner, Runner::Tensors(instance) if instance.takes_device_tensors());
        let watchdog = matches!(runners[0], Runner::Tensors(_)).then(|| Watchdog::new(&queue, runners.len()));
        let model = build(
            Scheduler::Queue(Arc::clone(&queue)),
            runners.iter().all(is_on_gpu) && !plan.reads_values(),
            watchdog,
        );
        model.start_instances(&queue, runners, warmups.into()).inspect_err(|_| model.close())?;
        Ok(model)
    }

    fn start_instances(&self, queue: &Arc<Queue>, runners: Vec<Runner>, warmups: Arc<[Warmup]>) -> Result<()> {
        let seats = self.plan.claims.iter().map(|claim| self.commons.limiter.seat(claim.clone()));
        let mut seats = seats.collect::<Result<Vec<_>>>()?.into_iter();
        let (report, warmed) = mpsc::channel();
        for (index, runner) in runners.into_iter().enumerate() {
            let (queue, warmups, report, seat) =
                (Arc::clone(queue), Arc::clone(&warmups), report.clone(), seats.next());
            let watchdog = self.watchdog.clone();
            self.remains.lock().workers.push(spawn_thread("nereid-instance", move || {
                // On this thread, because runtimes set up handles and thread pools per thread.
                let warm_up = move |run: &mut dyn FnMut(&Warmup) -> Result<()>| {
                    let _ = report.send(contain_panic(|| warmups.iter().try_for_each(run)));
                    drop((report, warmups));
                };
                match runner {
                    Runner::Tensors(instance) => {
                        let watchdog = watchdog.expect("a model whose instances take tensors has a watchdog");
                        let mut instance: Box<dyn Instance> = Box::new(watchdog.watch(index, instance));
                        warm_up(&mut |sample| sample.run_on_instance(&queue.plan, &mut *instance));
                        let desk = Arc::new(Desk::new(index, instance.depth(), seat));
                        batch_loop::serve(&queue, &mut *instance, &desk);
                        let _busy = Busy::begin();
                        drop(instance);
                    }
                    Runner::Requests(mut handler) => {
                        warm_up(&mut |sample| sample.run_on_handler(&queue.plan, &mut *handler));
                        task_loop::serve(&queue, &mut *handler, &Desk::new(index, 1, seat));
                    }
                }
            })?);
        }
        drop(report);
        let results: Vec<Result<()>> = warmed.iter().collect();
        results.into_iter().collect()
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn stats(&self) -> Stats {
        self.stats.lock().clone()
    }

    pub(crate) fn shared_stats(&self) -> Arc<Mutex<Stats>> {
        Arc::clone(&self.stats)
    }

    /// How many requests have been accepted and not started. An ensemble's wait in its steps' queues.
    pub fn pending(&self) -> usize {
        match &self.scheduler {
            Scheduler::Queue(queue) => queue.pending(),
            Scheduler::Ensemble(..) => 0,
        }
    }

    /// Whether any request waits or runs. An ensemble's make its steps busy.
    pub fn is_busy(&self) -> bool {
        matches!(&self.scheduler, Scheduler::Queue(queue) if queue.is_busy())
    }

    /// Set if every instance is stuck in its runtime.
    pub fn why_not_ready(&self) -> Option<String> {
        self.watchdog.as_ref()?.why_not_ready()
    }

    pub(crate) fn report_hangs_to(&self, owner: &Arc<dyn Owner>) {
        self.watchdog.iter().for_each(|watchdog| watchdog.report_to(owner));
    }

    /// Ends one sequence, or with `None` all, as when the state that the model kept for them is lost.
    pub fn end_sequences(&self, id: Option<&SequenceId>) {
        match &self.scheduler {
            Scheduler::Queue(queue) => queue.end_sequences(|other, _| id.is_none_or(|id| id == other)),
            Scheduler::Ensemble(ensemble, _) => ensemble.end_sequences(id),
        }
    }

    /// The request for a body that is the model's only input, with no JSON.
    pub fn raw_request(&self, body: Bytes) -> Result<Request> {
        validate::raw_request(self.plan(), body)
    }

    /// The caller is replied to exactly once, perhaps before this returns.
    pub fn submit(&self, request: Request, caller: Caller) {
        let admitted = contain_panic(|| {
            let mut work = validate::admit_request(self.plan(), &self.commons, request)?;
            if !self.passes_on_device {
                work.keep_on_host()?;
            }
            Ok(work)
        });
        match admitted {
            Ok(work) if self.plan.splits && work.rows > self.plan.max_batch_size => {
                let parts = split(&self.plan, work, caller).into_iter();
                parts.for_each(|(work, caller)| self.schedule(work, caller));
            }
            Ok(work) => self.schedule(work, caller),
            Err(error) => self.refuse(Fault::Invalid, error, caller),
        }
    }

    fn schedule(&self, work: Work, mut caller: Caller) {
        let bytes = work.byte_size();
        if let Some(Err(error)) = caller.hold.as_mut().map(|hold| hold.resize(bytes, bytes)) {
            return self.refuse(Fault::QueueFull, error, caller);
        }
        match &self.scheduler {
            // A sequence must learn of it.
            _ if caller.call.is_cancelled() && !self.plan.is_stateful => {
                self.refuse(Fault::Cancelled, Error::cancelled(), caller)
            }
            Scheduler::Queue(queue) => queue.push(work, caller),
            Scheduler::Ensemble(ensemble, _) => ensemble.run(work, caller),
        }
    }

    pub(crate) fn refuse(&self, fault: Fault, error: Error, caller: Caller) {
        self.stats.lock().record_fault(fault, Duration::ZERO);
        caller.reply(Err(error));
    }

    /// Refuses new requests, and lets those already queued run.
    pub(crate) fn stop_admitting(&self) {
        match &self.scheduler {
            Scheduler::Queue(queue) => queue.close(),
            Scheduler::Ensemble(_, admitting) => drop(admitting.lock().take()),
        }
    }

    /// Lets go of models that the catalog no longer has, and waits until their instances are gone. Each goes on
    /// admitting until the last request that found it has been queued.
    pub fn retire(models: Vec<Arc<Self>>) {
        let remains: Vec<_> = models.into_iter().map(|model| mem::take(&mut *model.remains.lock())).collect();
        remains.into_iter().for_each(Remains::wait);
    }

    /// Stops admitting, and waits until every request is answered and the instances are gone.
    pub fn close(&self) {
        self.stop_admitting();
        let remains = mem::take(&mut *self.remains.lock());
        remains.wait();
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.stop_admitting();
    }
}

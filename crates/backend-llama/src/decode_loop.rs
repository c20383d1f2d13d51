//! Runs an instance's steps: it plans one, computes it, samples, and sends what has come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_backend::exit::ProcessExitBlocker;
use nereid_backend::{ModelThreadRecord, SharedGenerationStats};
use nereid_sched::{GenerationId, GenerationScheduler, GenerationStep, Token};
use nereid_status::{Result, contain_panic};
use parking_lot::{Condvar, Mutex};

use crate::context::Context;
use crate::generation::Generation;

/// What an instance's two threads share.
pub(crate) struct SharedScheduler {
    pub(crate) state: Mutex<SchedulerState>,
    pub(crate) has_work: Condvar,
    pub(crate) has_room: Condvar,
    pub(crate) stats: SharedGenerationStats,
}

pub(crate) struct SchedulerState {
    pub(crate) scheduler: GenerationScheduler,
    /// The requests that are in the scheduler, and that the loop has not taken over yet.
    pub(crate) arrivals: Vec<RunningGeneration>,
    pub(crate) is_closed: bool,
}

pub(crate) struct RunningGeneration {
    /// The scheduler's sequence for each choice.
    pub(crate) ids: Vec<GenerationId>,
    pub(crate) generation: Generation,
}

/// The token that was sampled for a sequence, or `None` if it has ended.
type SampledToken = (GenerationId, Option<Token>);

pub(crate) struct DecodeLoop {
    context: Context,
    shared: Arc<SharedScheduler>,
    running: Vec<RunningGeneration>,
    crash_record: Arc<ModelThreadRecord>,
}

impl DecodeLoop {
    pub(crate) fn new(context: Context, shared: Arc<SharedScheduler>, model_name: &str) -> Self {
        Self { context, shared, running: Vec::new(), crash_record: ModelThreadRecord::new(model_name) }
    }

    /// Returns once the instance is closed.
    pub(crate) fn run(mut self) {
        self.crash_record.claim_thread();
        while let Some(step) = self.next_step() {
            let started = Instant::now();
            self.crash_record.set_running(true);
            let sampled = contain_panic(|| self.compute(&step));
            self.crash_record.set_running(false);
            let ended = self.record(&step, sampled, started.elapsed());
            // No lock is held from here on, since a caller's next request may be submitted on this thread.
            ended.into_iter().for_each(|ended| ended.generation.finish());
            self.running.iter_mut().for_each(|running| running.generation.send_progress());
        }
        let _busy = ProcessExitBlocker::begin();
        drop(self);
    }

    fn next_step(&mut self) -> Option<GenerationStep> {
        let mut state = self.shared.state.lock();
        while !state.is_closed {
            self.running.append(&mut state.arrivals);
            let step = state.scheduler.next_step();
            self.publish(&state.scheduler);
            if step.is_some() {
                return step;
            }
            self.shared.has_work.wait(&mut state);
        }
        None
    }

    fn compute(&mut self, step: &GenerationStep) -> Result<Vec<SampledToken>> {
        let _busy = ProcessExitBlocker::begin();
        let ids = step.spans.iter().filter(|span| span.is_last).map(|span| span.id);
        let sample = |(id, logits): (GenerationId, &mut [f32])| {
            let mut owners = self.running.iter_mut().filter_map(|running| {
                Some((running.ids.iter().position(|&other| other == id)?, &mut running.generation))
            });
            let (choice, generation) = owners.next().expect("every sequence belongs to a request");
            (id, generation.advance(choice, logits))
        };
        Ok(ids.zip(self.context.run(step)?).map(sample).collect())
    }

    /// Tells the scheduler how a step went, and returns the requests that are over.
    fn record(
        &mut self,
        step: &GenerationStep,
        sampled: Result<Vec<SampledToken>>,
        time: Duration,
    ) -> Vec<RunningGeneration> {
        let mut state = self.shared.state.lock();
        let scheduler = &mut state.scheduler;
        match sampled {
            Ok(sampled) => {
                self.shared.stats.lock().generated_tokens += sampled.len() as u64;
                scheduler.record_time(step, time);
                for (id, token) in sampled {
                    match token {
                        Some(token) => scheduler.append(id, token),
                        None => scheduler.remove(id),
                    }
                }
            }
            Err(error) => {
                let was_in_step =
                    |running: &&mut RunningGeneration| step.spans.iter().any(|span| running.ids.contains(&span.id));
                self.running.iter_mut().filter(was_in_step).for_each(|running| running.generation.fail(error.clone()));
                scheduler.reset();
            }
        }
        let ended: Vec<_> = self.running.extract_if(.., |running| running.generation.is_over()).collect();
        ended.iter().flat_map(|ended| &ended.ids).for_each(|&id| scheduler.remove(id));
        self.publish(scheduler);
        ended
    }

    /// Updates the metrics, and lets the next request in if there is room.
    fn publish(&self, scheduler: &GenerationScheduler) {
        let usage = scheduler.usage();
        let mut stats = self.shared.stats.lock();
        stats.running_sequences = usage.running as u64;
        stats.active_cache_tokens = usage.active_cells as u64;
        stats.idle_cache_tokens = (usage.used_cells - usage.active_cells) as u64;
        stats.reused_tokens = usage.reused_tokens;
        stats.preemptions = usage.preemptions;
        if scheduler.has_room() {
            self.shared.has_room.notify_one();
        }
    }
}

//! A queue's instances that have no thread, because they share the pool's and have nothing to run.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ModelQueue;
use super::batches::{BatchOrWait, DequeuedJobs};
use crate::execution::instance::ServingInstance;

/// The idle instances of a model that runs on the thread pool.
#[derive(Default)]
pub(crate) struct IdleInstances(Mutex<IdleInstancesState>);

#[derive(Default)]
struct IdleInstancesState {
    instances: Vec<ServingInstance>,
    /// Whether an instance has been handed to the pool and has not looked at the queue yet.
    is_waking: bool,
    /// How long the latest batch took, which the next is expected to take too.
    batch_time: Option<Duration>,
    /// When the timer will wake an instance, for a batch that waits to fill.
    alarm: Option<Instant>,
}

impl IdleInstances {
    pub(crate) fn record_batch_time(&self, time: Duration) {
        self.0.lock().batch_time = Some(time);
    }
}

impl ModelQueue {
    /// Hands an idle instance to the pool, unless one is already on its way.
    pub(super) fn wake_idle_instance(&self) {
        let mut idle = self.idle_pool_instances.0.lock();
        let Some(queue) = self.this.upgrade().filter(|_| !idle.is_waking) else { return };
        let Some(instance) = idle.instances.pop() else { return };
        idle.is_waking = true;
        let expected = idle.batch_time.unwrap_or(Duration::MAX);
        drop(idle);
        self.shared.instance_threads.spawn(expected, move || {
            queue.idle_pool_instances.0.lock().is_waking = false;
            instance.serve_on_pool(&queue);
        });
    }

    /// Keeps an instance until there is work for it, which may be at once.
    pub(crate) fn add_idle_instance(&self, instance: ServingInstance) {
        let state = self.state.lock();
        self.idle_pool_instances.0.lock().instances.push(instance);
        let has_work = state.closed || state.len() > 0;
        drop(state);
        if has_work {
            self.wake_idle_instance();
        }
    }

    /// Gives `instance` back with a batch to run. If there is none, the instance is kept as idle, or ended if the queue
    /// is closed and drained.
    pub(crate) fn next_batch_or_idle(&self, instance: ServingInstance) -> Option<(ServingInstance, DequeuedJobs)> {
        let mut state = self.lock_for_batch();
        match self.poll_batch(&mut state, &instance.slot) {
            BatchOrWait::Run(batch) => Some((instance, batch)),
            BatchOrWait::Drained => {
                drop(state);
                instance.end();
                None
            }
            BatchOrWait::Wait(_, until) => {
                // The instance is idle before the queue is unlocked, so that the next request finds it.
                let mut idle = self.idle_pool_instances.0.lock();
                idle.instances.push(instance);
                if let Some(at) = until.filter(|&at| idle.alarm.is_none_or(|alarm| at < alarm)) {
                    idle.alarm = Some(at);
                    self.wake_idle_instance_at(at);
                }
                None
            }
        }
    }

    fn wake_idle_instance_at(&self, at: Instant) {
        let queue = self.this.clone();
        self.shared.timer.set(at, move || {
            if let Some(queue) = queue.upgrade() {
                queue.idle_pool_instances.0.lock().alarm = None;
                queue.wake_idle_instance();
            }
        });
    }
}

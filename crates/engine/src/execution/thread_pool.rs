//! The threads that instances share, if their runtime may be called from any thread.
//!
//! Waking a thread costs more than a quick model's batch. So quick tasks run one after another on a thread that is
//! already awake, whichever models they are for, and a thread that takes a slow task is replaced at once.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_backend::{core_count, spawn_thread};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::timer::CallbackTimer;

/// The longest that a quick task takes, and about the longest that a task should wait behind quick ones.
pub(crate) const QUICK_TASK_TIME: Duration = Duration::from_micros(200);

/// If tasks wait and none starts for this long, the threads are stuck in tasks that were wrongly expected to be quick.
const STALL_TIME: Duration = Duration::from_millis(5);

/// A thread ends after this long without a task.
const IDLE_TIME: Duration = Duration::from_secs(10);

/// Runs tasks in order of submission, on as many threads as it takes for none to wait behind a slow one.
pub(crate) struct InstanceThreadPool(Arc<PoolStateAndTimer>);

struct PoolStateAndTimer {
    state: Mutex<PoolState>,
    timer: Arc<CallbackTimer>,
}

#[derive(Default)]
struct PoolState {
    tasks: VecDeque<PoolTask>,
    /// The expected time of all of `tasks`.
    backlog: Duration,
    /// The threads that will soon take a task: those that are waking up, or running a quick one.
    available: usize,
    /// The sleeping threads. The last to fall asleep is woken first, so that the others can end.
    sleeping: Vec<Arc<Condvar>>,
    /// The number of stalls so far. Each stops counting the threads that were available.
    stalls: u64,
    tasks_started: u64,
    is_alarm_set: bool,
    is_stopped: bool,
}

struct PoolTask {
    run: Box<dyn FnOnce() + Send>,
    expected: Duration,
}

impl InstanceThreadPool {
    pub(crate) fn new(timer: Arc<CallbackTimer>) -> Self {
        Self(Arc::new(PoolStateAndTimer { state: Mutex::default(), timer }))
    }

    /// Queues a task that is expected to take `expected`. It may take any time, and may block.
    pub(crate) fn spawn(&self, expected: Duration, run: impl FnOnce() + Send + 'static) {
        let expected = expected.min(2 * QUICK_TASK_TIME);
        let mut state = self.0.state.lock();
        state.backlog += expected;
        state.tasks.push_back(PoolTask { run: Box::new(run), expected });
        self.0.add_thread_if_needed(&mut state);
    }
}

impl Drop for InstanceThreadPool {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_stopped = true;
        for thread in &state.sleeping {
            thread.notify_one();
        }
    }
}

impl PoolStateAndTimer {
    fn add_thread_if_needed(self: &Arc<Self>, state: &mut PoolState) {
        if state.tasks.is_empty() {
            return;
        }
        let is_behind = state.available < core_count() && state.backlog > QUICK_TASK_TIME * state.available as u32;
        if (state.available == 0 || is_behind) && self.wake_or_start_thread(state) {
            state.available += 1;
        } else {
            self.watch_for_stall(state);
        }
    }

    fn wake_or_start_thread(self: &Arc<Self>, state: &mut PoolState) -> bool {
        if let Some(thread) = state.sleeping.pop() {
            thread.notify_one();
            return true;
        }
        let pool = Arc::clone(self);
        spawn_thread("nereid-pool", move || pool.work()).is_ok()
    }

    fn watch_for_stall(self: &Arc<Self>, state: &mut PoolState) {
        if mem::replace(&mut state.is_alarm_set, true) {
            return;
        }
        let pool = Arc::downgrade(self);
        let tasks_started = state.tasks_started;
        self.timer.set(Instant::now() + STALL_TIME, move || {
            let Some(pool) = pool.upgrade() else { return };
            let mut state = pool.state.lock();
            state.is_alarm_set = false;
            if state.tasks_started == tasks_started {
                state.stalls += 1;
                state.available = 0;
            }
            pool.add_thread_if_needed(&mut state);
        });
    }

    /// The life of one thread. It is counted as available when it starts, and whenever it is woken.
    fn work(self: Arc<Self>) {
        let wakeup = Arc::new(Condvar::new());
        let mut state = self.state.lock();
        loop {
            let Some(PoolTask { run, expected }) = state.tasks.pop_front() else {
                state.available = state.available.saturating_sub(1);
                if sleep(&mut state, &wakeup) { continue } else { return }
            };
            state.backlog -= expected;
            state.tasks_started += 1;
            let is_slow = expected > QUICK_TASK_TIME;
            if is_slow {
                state.available = state.available.saturating_sub(1);
            }
            self.add_thread_if_needed(&mut state);
            let stalls = state.stalls;
            MutexGuard::unlocked(&mut state, run);
            if is_slow || state.stalls != stalls {
                state.available += 1;
            }
        }
    }
}

/// Sleeps until another thread takes `wakeup` from the list of sleepers. Returns false if the thread should end instead.
fn sleep(state: &mut MutexGuard<PoolState>, wakeup: &Arc<Condvar>) -> bool {
    state.sleeping.push(Arc::clone(wakeup));
    if !state.is_stopped {
        wakeup.wait_for(state, IDLE_TIME);
    }
    let position = state.sleeping.iter().rposition(|other| Arc::ptr_eq(other, wakeup));
    position.map(|position| state.sleeping.remove(position)).is_none()
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;

    const EVENT_TIMEOUT: Duration = Duration::from_secs(30);

    /// Runs more tasks than there are cores, none of which ends until all have begun.
    fn all_run_at_once(expected: Duration) {
        let pool = InstanceThreadPool::new(Arc::new(CallbackTimer::start().expect("a thread starts")));
        let count = core_count() + 3;
        let barrier = Arc::new(Barrier::new(count));
        let (report, ended) = mpsc::channel();
        for _ in 0..count {
            let barrier = Arc::clone(&barrier);
            let report = report.clone();
            pool.spawn(expected, move || drop(report.send(barrier.wait())));
        }
        assert!((0..count).all(|_| ended.recv_timeout(EVENT_TIMEOUT).is_ok()));
    }

    #[test]
    fn no_task_waits_for_a_slow_one() {
        all_run_at_once(Duration::MAX);
    }

    #[test]
    fn no_task_waits_for_one_that_was_wrongly_expected_to_be_quick() {
        all_run_at_once(Duration::ZERO);
    }
}

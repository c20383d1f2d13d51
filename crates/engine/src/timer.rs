use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_backend::spawn_thread;
use nereid_status::Result;
use parking_lot::{Condvar, Mutex, MutexGuard};

const SLACK: Duration = Duration::from_millis(20);

/// Runs callbacks at set times on one thread, for queue timeouts and watchdog checks. These must fire even while every
/// instance is busy.
pub(crate) struct CallbackTimer {
    shared: Arc<TimerStateAndCondvar>,
    started: Instant,
}

#[derive(Default)]
struct TimerStateAndCondvar {
    state: Mutex<TimerState>,
    changed: Condvar,
}

#[derive(Default)]
struct TimerState {
    alarms: BTreeMap<AlarmId, Box<dyn FnOnce() + Send>>,
    next_serial: u64,
    stopped: bool,
}

/// Identifies a scheduled callback, so that it can be cleared. Ids sort by their due time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AlarmId {
    pub(crate) at: Instant,
    serial: u64,
}

impl CallbackTimer {
    pub(crate) fn start() -> Result<Self> {
        let shared = Arc::<TimerStateAndCondvar>::default();
        let timer = Self { shared: Arc::clone(&shared), started: Instant::now() };
        spawn_thread("nereid-timer", move || shared.run())?;
        Ok(timer)
    }

    pub(crate) fn set(&self, at: Instant, callback: impl FnOnce() + Send + 'static) -> AlarmId {
        let mut state = self.shared.state.lock();
        let id = AlarmId { at, serial: state.next_serial };
        state.next_serial += 1;
        state.alarms.insert(id, Box::new(callback));
        if state.alarms.first_key_value().is_some_and(|(first, _)| *first == id) {
            self.shared.changed.notify_one();
        }
        id
    }

    /// Like [`CallbackTimer::set`], but up to [`SLACK`] later, so that the callbacks of many models share a wake-up.
    pub(crate) fn set_with_slack(&self, at: Instant, callback: impl FnOnce() + Send + 'static) -> AlarmId {
        let nanoseconds = at.duration_since(self.started).as_nanos().next_multiple_of(SLACK.as_nanos());
        self.set(self.started + Duration::from_nanos(nanoseconds as u64), callback)
    }

    pub(crate) fn clear(&self, id: AlarmId) {
        self.shared.state.lock().alarms.remove(&id);
    }
}

impl TimerStateAndCondvar {
    fn run(&self) {
        let mut state = self.state.lock();
        while !state.stopped {
            match state.alarms.first_entry() {
                Some(alarm) if alarm.key().at <= Instant::now() => {
                    let callback = alarm.remove();
                    MutexGuard::unlocked(&mut state, callback);
                }
                Some(alarm) => {
                    let at = alarm.key().at;
                    self.changed.wait_until(&mut state, at);
                }
                None => self.changed.wait(&mut state),
            }
        }
    }
}

impl Drop for CallbackTimer {
    fn drop(&mut self) {
        self.shared.state.lock().stopped = true;
        self.shared.changed.notify_one();
    }
}

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use nereid_backend::spawn_thread;
use nereid_status::Result;
use parking_lot::{Condvar, Mutex, MutexGuard};

/// Runs callbacks at set times on one thread, for queue timeouts and watchdog checks. These must fire even while every
/// instance is busy.
pub(crate) struct Timer(Arc<TimerShared>);

#[derive(Default)]
struct TimerShared {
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

impl Timer {
    pub(crate) fn start() -> Result<Self> {
        let shared = Arc::<TimerShared>::default();
        let timer = Self(Arc::clone(&shared));
        spawn_thread("nereid-timer", move || shared.run())?;
        Ok(timer)
    }

    pub(crate) fn set(&self, at: Instant, callback: impl FnOnce() + Send + 'static) -> AlarmId {
        let mut state = self.0.state.lock();
        let id = AlarmId { at, serial: state.next_serial };
        state.next_serial += 1;
        state.alarms.insert(id, Box::new(callback));
        self.0.changed.notify_one();
        id
    }

    pub(crate) fn clear(&self, id: AlarmId) {
        self.0.state.lock().alarms.remove(&id);
    }
}

impl TimerShared {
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

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.state.lock().stopped = true;
        self.0.changed.notify_one();
    }
}

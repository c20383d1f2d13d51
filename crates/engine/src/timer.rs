use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use nereid_backend::spawn_thread;
use nereid_status::Result;
use parking_lot::{Condvar, Mutex, MutexGuard};

/// One thread for all models' queue timeouts, which must fire even while every instance is busy.
pub(crate) struct Timer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    alarms: BTreeMap<AlarmId, Box<dyn FnOnce() + Send>>,
    next_serial: u64,
    stopped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AlarmId {
    pub(crate) at: Instant,
    serial: u64,
}

impl Timer {
    pub(crate) fn start() -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let timer = Self(Arc::clone(&shared));
        spawn_thread("nereid-timer", move || shared.run())?;
        Ok(timer)
    }

    pub(crate) fn set(&self, at: Instant, ring: impl FnOnce() + Send + 'static) -> AlarmId {
        let mut state = self.0.state.lock();
        let id = AlarmId { at, serial: state.next_serial };
        state.next_serial += 1;
        state.alarms.insert(id, Box::new(ring));
        self.0.changed.notify_one();
        id
    }

    pub(crate) fn clear(&self, id: AlarmId) {
        self.0.state.lock().alarms.remove(&id);
    }
}

impl Shared {
    fn run(&self) {
        let mut state = self.state.lock();
        while !state.stopped {
            match state.alarms.first_entry() {
                Some(alarm) if alarm.key().at <= Instant::now() => {
                    let ring = alarm.remove();
                    MutexGuard::unlocked(&mut state, ring);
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

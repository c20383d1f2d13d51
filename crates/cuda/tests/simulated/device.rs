//! A GPU made of threads. Each stream runs its work late and in order, so a missing wait reads the wrong bytes.

use std::collections::HashMap;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{ptr, thread};

use nereid_cuda::{Address, Device, EventId, GraphId, Memory, StreamId};
use nereid_status::{Error, Result};
use parking_lot::{Condvar, Mutex};

type Work = Arc<dyn Fn() + Send + Sync>;
type Happened = Arc<OnceLock<()>>;

#[derive(Default)]
pub(crate) struct SimulatedDevice {
    state: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) device_limit: Option<usize>,
    pub(crate) refused_allocations: usize,
    pub(crate) copies_in: usize,
    pub(crate) pageable_copies: usize,
    pub(crate) hold_copies_out: bool,
    pub(crate) allocations: HashMap<Address, (Memory, Vec<u64>)>,
    streams: Vec<Option<Sender<Work>>>,
    events: Vec<Happened>,
    capture: Option<(StreamId, Vec<Work>)>,
    graphs: Vec<Vec<Work>>,
}

impl State {
    fn memory_at(&self, address: Address) -> Option<Memory> {
        let holds = |start: Address, words: &[u64]| (start..start + size_of_val(words)).contains(&address);
        self.allocations.iter().find(|(start, (_, words))| holds(**start, words)).map(|(_, (memory, _))| *memory)
    }
}

impl SimulatedDevice {
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.0.lock());
        self.state.1.notify_all();
        result
    }

    pub(crate) fn wait_until(&self, reached: impl Fn(&State) -> bool) {
        let waited = self.state.1.wait_while_for(&mut self.state.0.lock(), |s| !reached(s), Duration::from_secs(30));
        assert!(!waited.timed_out(), "the device never got there");
    }

    pub(crate) fn enqueue(&self, stream: StreamId, work: impl Fn() + Send + Sync + 'static) {
        self.with(|state| match &mut state.capture {
            Some((captured, graph)) if *captured == stream => graph.push(Arc::new(work)),
            _ => state.streams[stream.0].as_ref().unwrap().send(Arc::new(work)).unwrap(),
        });
    }

    fn mark(&self, stream: StreamId) -> Happened {
        let happened = Happened::default();
        let signal = Arc::clone(&happened);
        self.enqueue(stream, move || signal.set(()).unwrap());
        happened
    }
}

impl Device for SimulatedDevice {
    fn make_current(&self) -> Result<()> {
        Ok(())
    }

    fn free_memory(&self) -> Result<usize> {
        Ok(usize::MAX)
    }

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Address> {
        self.with(|state| {
            let on_device = state.allocations.values().filter(|(memory, _)| *memory == Memory::Device);
            let used: usize = on_device.map(|(_, words)| size_of_val(&words[..])).sum();
            if memory == Memory::Device && state.device_limit.is_some_and(|limit| used + bytes > limit) {
                state.refused_allocations += 1;
                return Err(Error::internal("out of memory"));
            }
            let mut words = vec![0xdead_dead_dead_dead; bytes.div_ceil(8)];
            let address = words.as_mut_ptr() as Address;
            state.allocations.insert(address, (memory, words));
            Ok(address)
        })
    }

    unsafe fn free(&self, memory: Memory, address: Address) {
        assert_eq!(self.with(|state| state.allocations.remove(&address)).unwrap().0, memory);
    }

    fn create_stream(&self) -> Result<StreamId> {
        let (sender, queue) = mpsc::channel::<Work>();
        thread::spawn(move || {
            for work in queue {
                thread::sleep(Duration::from_micros(100));
                work();
            }
        });
        self.with(|state| {
            state.streams.push(Some(sender));
            Ok(StreamId(state.streams.len() - 1))
        })
    }

    unsafe fn destroy_stream(&self, stream: StreamId) {
        self.with(|state| state.streams[stream.0] = None);
    }

    unsafe fn synchronize_stream(&self, stream: StreamId) -> Result<()> {
        self.mark(stream).wait();
        Ok(())
    }

    fn create_event(&self, _: bool) -> Result<EventId> {
        self.with(|state| {
            state.events.push(Arc::new(().into()));
            Ok(EventId(state.events.len() - 1))
        })
    }

    unsafe fn destroy_event(&self, _: EventId) {}

    unsafe fn record(&self, stream: StreamId, event: EventId) -> Result<()> {
        let happened = self.mark(stream);
        self.with(|state| state.events[event.0] = happened);
        Ok(())
    }

    unsafe fn wait(&self, stream: StreamId, event: EventId) -> Result<()> {
        let happened = self.with(|state| Arc::clone(&state.events[event.0]));
        self.enqueue(stream, move || *happened.wait());
        Ok(())
    }

    unsafe fn synchronize_event(&self, event: EventId) -> Result<()> {
        self.with(|state| Arc::clone(&state.events[event.0])).wait();
        Ok(())
    }

    unsafe fn elapsed(&self, from: EventId, to: EventId) -> Result<Duration> {
        let ready = self.with(|state| [from, to].iter().all(|event| state.events[event.0].get().is_some()));
        if ready { Ok(Duration::ZERO) } else { Err(Error::internal("an event is not ready")) }
    }

    unsafe fn copy(&self, stream: StreamId, to: Address, from: Address, bytes: usize) -> Result<()> {
        let device = Self { state: Arc::clone(&self.state) };
        self.enqueue(stream, move || {
            let sides = device.with(|state| [state.memory_at(to), state.memory_at(from)]);
            let inward = sides[0] == Some(Memory::Device);
            assert!(sides.contains(&Some(Memory::Device)), "a side is live device memory");
            device.wait_until(|state| inward || !state.hold_copies_out);
            // SAFETY: the trait's contract, which is what the tests are checking.
            unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
            device.with(|state| {
                state.copies_in += usize::from(inward);
                state.pageable_copies += usize::from(sides.contains(&None));
            });
        });
        Ok(())
    }

    unsafe fn begin_capture(&self, stream: StreamId) -> Result<()> {
        self.with(|state| state.capture = Some((stream, Vec::new())));
        Ok(())
    }

    unsafe fn end_capture(&self, _: StreamId) -> Result<GraphId> {
        self.with(|state| {
            state.graphs.push(state.capture.take().unwrap().1);
            Ok(GraphId(state.graphs.len() - 1))
        })
    }

    unsafe fn launch_graph(&self, graph: GraphId, stream: StreamId) -> Result<()> {
        let graph = self.with(|state| state.graphs[graph.0].clone());
        self.enqueue(stream, move || graph.iter().for_each(|work| work()));
        Ok(())
    }

    unsafe fn destroy_graph(&self, graph: GraphId) {
        self.with(|state| state.graphs[graph.0].clear());
    }
}

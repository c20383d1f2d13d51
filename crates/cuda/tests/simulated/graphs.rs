//! Graphs with three batches in flight, on streams that run late.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nereid_cuda::{Capture, Recording};

use super::*;

/// Doubles every byte, into an output of its own.
struct Double {
    device: Arc<SimulatedDevice>,
    launches: Arc<AtomicUsize>,
    /// Gives its first answer for ever once it is captured, as a model with a cache would.
    remembers: bool,
}

impl Double {
    fn queue(&self, launch: &Launch, remembered: Option<u8>) -> Result<Vec<Option<Operand>>> {
        let Some(Operand::Device(input)) = &launch.inputs[0] else { unreachable!("the tests send numbers") };
        let lease = launch.lane.buffers.take(input.byte_size)?;
        let (from, to, length) = (input.address, lease.address(), input.byte_size);
        self.launches.fetch_add(1, Relaxed);
        self.device.enqueue(launch.lane.compute.id(), move || {
            // SAFETY: the pipeline keeps both until this has run.
            let (from, to) = unsafe {
                (slice::from_raw_parts(from as *const u8, length), slice::from_raw_parts_mut(to as *mut u8, length))
            };
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = 2 * remembered.unwrap_or(from));
        });
        Ok(vec![Some(Operand::Device(DeviceTensor { address: to, owner: Arc::new(lease), ..input.clone() }))])
    }
}

impl Kernel for Double {
    fn launch(&mut self, launch: &Launch) -> Result<Vec<Option<Operand>>> {
        self.queue(launch, None)
    }
}

impl Capture for Double {
    fn obstacle(&self) -> Option<String> {
        None
    }

    fn record(&mut self, launch: &Launch) -> Result<Recording> {
        Recording::capture(launch.lane, || self.queue(launch, self.remembers.then(|| launch.on_host(0).unwrap()[0])))
    }
}

/// Submits a batch for each value without waiting, checks the answers, and gives how often the model was launched.
fn launches_for(values: &[u8], remembers: bool) -> usize {
    let mut rig = Rig::new(1 << 20, 1 << 20);
    let (device, launches) = (Arc::clone(&rig.device), Arc::<AtomicUsize>::default());
    let kernel = Double { device: Arc::clone(&device), launches: Arc::clone(&launches), remembers };
    rig.pipeline = Pipeline::with_graphs(lane(&rig.gpu, Arc::new(|_, _| {})), kernel).unwrap();
    let answers: Vec<_> = values.iter().map(|&value| rig.submit(&[value])).collect();
    answers.into_iter().zip(values).for_each(|(answer, value)| answer.expect_rows_of(&[2 * value]));
    assert_eq!(rig.pipeline.favours_known_shapes(), !remembers);
    drop(rig);
    assert!(device.with(|state| state.allocations.is_empty()));
    launches.load(Relaxed)
}

#[test]
fn replays_that_overlap_keep_their_own_answers() {
    // Five plain runs, and the recording.
    assert_eq!(launches_for(&(0..100).collect::<Vec<_>>(), false), 6);
}

#[test]
fn reused_memory_shows_nothing_of_a_larger_batch_before() {
    // Pools so small that every batch takes the place of an earlier one, or misses them.
    let mut rig = Rig::new(8 * ROW, 4 * ROW);
    let kernel = Double { device: Arc::clone(&rig.device), launches: Arc::default(), remembers: false };
    rig.pipeline = Pipeline::with_graphs(lane(&rig.gpu, Arc::new(|_, _| {})), kernel).unwrap();
    let batches: Vec<Vec<u8>> =
        (0..90).map(|first| (first..).take([5, 1, 3][usize::from(first % 3)]).collect()).collect();
    let answers: Vec<_> = batches.iter().map(|values| rig.submit(values)).collect();
    for (answer, values) in answers.into_iter().zip(batches) {
        answer.expect_rows_of(&values.iter().map(|value| 2 * value).collect::<Vec<_>>());
    }
    assert!(rig.pipeline.favours_known_shapes());
}

#[test]
fn one_input_repeated_is_replayed() {
    assert_eq!(launches_for(&[7; 30], false), 5);
}

#[test]
fn a_graph_that_is_right_for_one_input_is_dropped_at_the_next() {
    assert_eq!(launches_for(&[[7; 30], [9; 30]].concat(), true), 5 + 30);
}

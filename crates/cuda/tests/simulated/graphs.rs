//! CUDA graphs with three batches in flight, on simulated streams that delay their work.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use nereid_backend::{BatchInputParts, Instance, ShapePreference};
use nereid_cuda::{
    BatchLaunchArguments, CapturableModel, DeviceAllocation, DeviceBufferLease, DeviceTensor, GpuModel,
    GraphWithOutputBuffers, HostOrDeviceTensor, PipelinedInstance, pause_captures,
};
use nereid_status::Result;
use nereid_tensor::{DataType, Tensor};

use crate::gpu::{self, count, set, wait_until};
use crate::harness::{AMPLE, ExclusiveGpu, Harness, MIB, ROW, Sizes};

/// A model that doubles every byte, into a separate output buffer.
#[derive(Default)]
struct Double {
    launches: Arc<AtomicUsize>,
    /// Whether its graph always returns the output of the captured input, as that of a model with a cache would.
    remembers: bool,
    /// The bytes for each row that a capture leaves allocated in `shared`, as in torch's graph pool.
    shared_bytes_per_row: usize,
    shared: Vec<(DeviceAllocation, usize)>,
}

impl Double {
    fn queue(
        &self,
        launch: &BatchLaunchArguments,
        output: DeviceBufferLease,
        remembered: Option<u8>,
    ) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        let input = input_of(launch);
        let address = output.address();
        self.launches.fetch_add(1, Relaxed);
        let double = Arc::new(move |byte| remembered.unwrap_or(byte).wrapping_mul(2));
        gpu::launch(launch.resources.compute.id(), address, input.address, input.byte_size, double);
        Ok(vec![Some(HostOrDeviceTensor::Device(DeviceTensor { address, owner: Arc::new(output), ..input.clone() }))])
    }
}

fn input_of<'a>(launch: &BatchLaunchArguments<'a>) -> &'a DeviceTensor {
    let Some(HostOrDeviceTensor::Device(input)) = &launch.inputs[0] else { unreachable!("the tests send numbers") };
    input
}

impl GpuModel for Double {
    fn launch(&mut self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        self.queue(launch, launch.resources.buffers.take(input_of(launch).byte_size)?, None)
    }
}

impl CapturableModel for Double {
    fn obstacle(&self) -> Option<String> {
        None
    }

    fn record(&mut self, launch: &BatchLaunchArguments) -> Result<GraphWithOutputBuffers> {
        let device = &launch.resources.gpu.device;
        let input = input_of(launch);
        let shared_bytes = self.shared_bytes_per_row * input.shape[0];
        self.shared.push((DeviceAllocation::new(device, shared_bytes)?, shared_bytes));
        let output = DeviceBufferLease::dedicated(device, input.byte_size)?;
        let remembered = self.remembers.then(|| launch.on_host(0).unwrap()[0]);
        Ok(GraphWithOutputBuffers::capture(launch.resources, || self.queue(launch, output, remembered))?
            .keeping((), input.byte_size))
    }

    fn shared_bytes(&self) -> Result<usize> {
        Ok(self.shared.iter().map(|(_, bytes)| bytes).sum())
    }

    fn release_shared(&mut self) {
        self.shared.clear();
    }
}

/// Starts an instance. The closure returns how often the model has been launched, not counting replays.
fn start(sizes: Sizes, model: Double) -> (Harness, impl Fn() -> usize) {
    let launches = Arc::clone(&model.launches);
    (Harness::new(sizes, |resources| PipelinedInstance::with_graphs(resources, model)), move || launches.load(Relaxed))
}

/// Submits the batches without waiting, and checks the answers.
#[track_caller]
fn run(harness: &mut Harness, batches: impl IntoIterator<Item = Vec<u8>>) {
    let answers: Vec<_> = batches.into_iter().map(|values| (harness.submit(&values), values)).collect();
    for (answer, values) in answers {
        answer.expect_rows_of(&values.iter().map(|value| value.wrapping_mul(2)).collect::<Vec<_>>());
    }
}

/// Ten different batches of that many rows, which is enough for a graph to be captured and trusted.
fn recurring(rows: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..10).map(move |value| vec![value; rows])
}

fn launches_for(values: &[u8], remembers: bool) -> usize {
    let _exclusive = ExclusiveGpu::take();
    let (mut harness, launches) = start(AMPLE, Double { remembers, ..Double::default() });
    run(&mut harness, values.iter().map(|&value| vec![value]));
    assert_eq!(
        harness.pipeline.shape_cache(),
        if remembers { ShapePreference::None } else { ShapePreference::Recurring }
    );
    launches()
}

#[test]
fn replays_that_overlap_keep_their_own_answers() {
    // The launches are five eager runs and the recording.
    assert_eq!(launches_for(&(0..100).collect::<Vec<_>>(), false), 6);
}

#[test]
fn reused_memory_shows_nothing_of_a_larger_batch_before() {
    let _exclusive = ExclusiveGpu::take();
    // Pools so small that every batch takes the place of an earlier one, or misses them.
    let (mut harness, _) = start(Sizes { pinned: 8 * ROW, on_device: 4 * ROW, ..AMPLE }, Double::default());
    run(&mut harness, (0..90).map(|first| (first..).take([5, 1, 3][usize::from(first % 3)]).collect()));
    assert_eq!(count(c"graphs"), 3);
}

#[test]
fn one_input_of_integers_repeated_is_replayed() {
    assert_eq!(launches_for(&[7; 30], false), 5);
}

#[test]
fn a_graph_that_is_right_for_one_input_is_dropped_at_the_next() {
    assert_eq!(launches_for(&[[7; 30], [9; 30]].concat(), true), 5 + 30);
}

/// An FP32 tensor whose bytes are all `byte`.
fn floats(byte: u8) -> Tensor {
    Tensor::new(DataType::Fp32, &[1, ROW / 4][..], vec![byte; ROW]).unwrap()
}

#[test]
fn one_input_of_floats_repeated_is_not_read_back_for_each_replay() {
    let _exclusive = ExclusiveGpu::take();
    let (mut harness, launches) = start(AMPLE, Double::default());
    // The input is on the device, so that each read of it is a copy that the simulated GPU counts.
    harness.may_stay = vec![0];
    let input = harness.submit_input(BatchInputParts::new(&floats(8))).get().unwrap();
    let mut repeat =
        |times| (0..times).map(|_| harness.submit_input(BatchInputParts::new(&input)).get().unwrap()).last();
    repeat(10);
    let before = (count(c"copies_out"), launches());
    let last = repeat(50).unwrap();
    assert_eq!((count(c"copies_out"), launches()), before);
    assert_eq!(last.into_host().unwrap(), floats(32));
}

#[test]
fn a_graph_that_is_right_for_one_input_of_floats_is_found_out_while_that_repeats() {
    let _exclusive = ExclusiveGpu::take();
    let (mut harness, _) = start(AMPLE, Double { remembers: true, ..Double::default() });
    for _ in 0..10 {
        assert_eq!(harness.submit_input(BatchInputParts::new(&floats(8))).get().unwrap(), floats(16));
    }
    assert!(harness.notices.try_recv().unwrap().ends_with("a graph's answer differed from the plain run's"));
    assert_eq!(count(c"graphs"), 0);
}

#[test]
fn a_capture_past_the_budget_leaves_no_memory_and_costs_no_other_shape_its_graph() {
    let _exclusive = ExclusiveGpu::take();
    let model = Double { shared_bytes_per_row: MIB, ..Double::default() };
    let (mut harness, launches) = start(Sizes { on_device: 0, graphs: 10 * MIB, ..AMPLE }, model);
    for rows in [2, 32, 2, 32, 20, 1] {
        run(&mut harness, recurring(rows));
        assert!(count(c"device_bytes") < 10 * MIB, "after {rows} rows");
    }
    assert!(harness.notices.try_recv().unwrap().contains("more than the 10485760 bytes"));

    let before = launches();
    run(&mut harness, recurring(1).chain(recurring(2)));
    assert_eq!((launches(), count(c"graphs")), (before, 2));
}

#[test]
fn while_captures_are_paused_batches_run_eagerly() {
    let _exclusive = ExclusiveGpu::take();
    let (mut harness, launches) = start(AMPLE, Double::default());
    let pause = pause_captures();
    run(&mut harness, recurring(1));
    assert_eq!((launches(), count(c"graphs")), (10, 0));
    drop(pause);
    run(&mut harness, recurring(1));
    assert_eq!(count(c"graphs"), 1);
    assert!(harness.notices.try_recv().is_err());
}

#[test]
fn a_warm_up_waits_for_a_pause_to_end() {
    let _exclusive = ExclusiveGpu::take();
    let (mut harness, _) = start(AMPLE, Double::default());
    harness.is_warmup = true;
    let pause = pause_captures();
    let release = thread::spawn(move || {
        wait_until(c"kernels", 4);
        drop(pause);
    });
    run(&mut harness, recurring(1).take(4));
    release.join().unwrap();
    assert_eq!(count(c"graphs"), 1);
}

#[test]
fn a_pause_waits_for_the_capture_under_way() {
    let _exclusive = ExclusiveGpu::take();
    let (mut harness, _) = start(AMPLE, Double::default());
    run(&mut harness, recurring(1).take(3));
    set(c"hold_captures", 1);
    let answer = harness.submit(&[5]);
    wait_until(c"open_captures", 1);
    let load = thread::spawn(|| {
        let _pause = pause_captures();
        count(c"open_captures")
    });
    thread::sleep(std::time::Duration::from_millis(50));
    set(c"hold_captures", 0);
    assert_eq!(load.join().unwrap(), 0);
    answer.expect_rows_of(&[10]);
}

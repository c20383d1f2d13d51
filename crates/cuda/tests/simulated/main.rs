//! Pools and the pipeline on a simulated device. These check our logic, and say nothing about a real driver.
#![allow(clippy::unwrap_used)]

mod device;
mod graphs;

use std::slice;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use device::SimulatedDevice;
use nereid_backend::{Batch, BatchInput, Completion, Instance, Log};
use nereid_cuda::{
    Device, DeviceTensor, Gpu, Kernel, Lane, Launch, Memory, Operand, Pipeline, Pool, PoolUsage, StreamId, Tuning,
};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor};
use parking_lot::Mutex;

const PATIENCE: Duration = Duration::from_secs(30);
const ROW: usize = 512;

/// Adds one to every byte, in place.
struct Increment {
    device: Arc<SimulatedDevice>,
    /// Told when the GPU starts on a batch.
    started: Sender<()>,
    /// The GPU cannot finish a batch while a test holds this.
    gate: Arc<Mutex<()>>,
}

impl Kernel for Increment {
    fn launch(&mut self, launch: &Launch) -> Result<Vec<Option<Operand>>> {
        let (inputs, stream) = (launch.inputs, launch.lane.compute.id());
        let Some(Operand::Device(DeviceTensor { address, byte_size, ref shape, .. })) = inputs[0] else {
            return Ok(inputs.to_vec());
        };
        let (started, gate) = (self.started.clone(), Arc::clone(&self.gate));
        self.device.enqueue(stream, move || {
            let _ = started.send(());
            drop(gate.lock());
            // SAFETY: the pipeline keeps inputs until their work has run.
            let bytes = unsafe { slice::from_raw_parts_mut(address as *mut u8, byte_size) };
            bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        });
        match shape[0] {
            7 => Err(Error::invalid("seven rows")),
            8 => panic!("eight rows"),
            _ => Ok(inputs.to_vec()),
        }
    }
}

struct Rig {
    device: Arc<SimulatedDevice>,
    gpu: Gpu,
    pipeline: Pipeline,
    started: Receiver<()>,
    gate: Arc<Mutex<()>>,
    warnings: Receiver<String>,
    may_stay: Vec<usize>,
}

fn lane(gpu: &Gpu, log: Log) -> Arc<Lane> {
    Lane::new(gpu.clone(), Tuning { busy_wait: false, graph_bytes: usize::MAX, no_graphs: Arc::new(|_| {}), log })
        .unwrap()
}

impl Rig {
    fn new(pinned: usize, on_device: usize) -> Self {
        let device = Arc::new(SimulatedDevice::default());
        let (warn, warnings) = mpsc::channel();
        let log: Log = Arc::new(move |_, message| drop(warn.send(message.to_owned())));
        let pool = |memory, size| Pool::new(device.clone(), memory, size, log.clone());
        let (memory, pinned) = (pool(Memory::Device, on_device), pool(Memory::Pinned, pinned));
        let gpu = Gpu { ordinal: 0, device: device.clone(), memory, pinned };
        let ((on_start, started), gate) = (mpsc::channel(), Arc::<Mutex<()>>::default());
        let kernel = Increment { device: device.clone(), started: on_start, gate: gate.clone() };
        Self {
            pipeline: Pipeline::new(lane(&gpu, log), kernel).unwrap(),
            device,
            gpu,
            started,
            gate,
            warnings,
            may_stay: vec![],
        }
    }

    /// Submits one request per value, each a row of that value.
    fn submit(&mut self, values: &[u8]) -> Answer {
        let mut rows =
            values.iter().map(|&value| Tensor::new(DataType::Uint8, &[1, ROW][..], vec![value; ROW]).unwrap());
        let mut input = BatchInput::new(&rows.next().unwrap());
        rows.for_each(|row| input.push(&row));
        self.submit_input(input)
    }

    fn submit_input(&mut self, input: BatchInput) -> Answer {
        let (send, answer) = mpsc::channel();
        let report = move |result: Result<nereid_backend::Executed>| {
            drop(send.send(result.map(|mut executed| executed.outputs.remove(0).unwrap())));
        };
        self.pipeline.submit(
            Batch { inputs: vec![Some(input)], wanted: vec![true], may_stay: self.may_stay.clone() },
            Completion::new(report),
        );
        Answer(answer)
    }
}

struct Answer(Receiver<Result<Tensor>>);

impl Answer {
    fn get(self) -> Result<Tensor> {
        self.0.recv_timeout(PATIENCE).unwrap()
    }

    fn expect_rows_of(self, values: &[u8]) {
        assert_eq!(self.get().unwrap().data(), &values.iter().flat_map(|&value| [value; ROW]).collect::<Vec<_>>());
    }
}

#[test]
fn batches_go_through_pinned_memory_and_keep_their_own_rows() {
    let mut rig = Rig::new(1 << 20, 1 << 20);
    let answers: Vec<_> = (0..40).map(|value| rig.submit(&[value, value + 100])).collect();
    (1..).zip(answers).for_each(|(value, answer)| answer.expect_rows_of(&[value, value + 100]));
    assert_eq!(rig.device.with(|state| state.pageable_copies), 0);
    let idle = PoolUsage { capacity: 1 << 20, used: 0, misses: 0 };
    assert_eq!((rig.gpu.pinned.usage(), rig.gpu.memory.usage()), (idle, idle));
}

#[test]
fn an_output_may_stay_on_the_device_and_join_a_later_batch() {
    let mut rig = Rig::new(1 << 20, 1 << 20);
    rig.may_stay = vec![0];
    let kept = rig.submit(&[1, 2]).get().unwrap().split_rows(&[1, 1]).unwrap();
    assert!(kept[0].on_device().is_some());
    assert_eq!(rig.gpu.pinned.usage().used, 0);

    rig.may_stay.clear();
    let mut mixed = BatchInput::new(&kept[1]);
    let from_host = Tensor::new(DataType::Uint8, &[1, ROW][..], vec![50; ROW]).unwrap();
    [&from_host, &from_host, &kept[0], &from_host].into_iter().for_each(|rows| mixed.push(rows));
    rig.submit_input(mixed).expect_rows_of(&[4, 51, 51, 3, 51]);
    let device = Arc::clone(&rig.device);
    drop(rig);
    // The kernel worked in place, but on a copy, and the memory outlives its model.
    assert_eq!(kept[1].clone().into_host().unwrap().data(), &[3; ROW][..]);
    drop(kept);
    assert!(device.with(|state| state.allocations.is_empty()));
}

#[test]
fn copy_in_compute_and_copy_out_overlap() {
    let mut rig = Rig::new(1 << 20, 1 << 20);
    rig.device.with(|state| state.hold_copies_out = true);
    let first = rig.submit(&[1]);
    rig.started.recv_timeout(PATIENCE).unwrap();
    // SAFETY: stream 1 is the pipeline's compute stream, which is alive.
    unsafe { rig.device.synchronize_stream(StreamId(1)) }.unwrap();

    let gate = Arc::clone(&rig.gate);
    let computing = gate.lock();
    let second = rig.submit(&[2]);
    rig.started.recv_timeout(PATIENCE).unwrap();
    let third = rig.submit(&[3]);
    // The third is copied in while the second computes and the first is being copied out.
    rig.device.wait_until(|state| state.copies_in == 3);
    assert!(first.0.try_recv().is_err());

    rig.device.with(|state| state.hold_copies_out = false);
    first.expect_rows_of(&[2]);
    drop(computing);
    second.expect_rows_of(&[3]);
    third.expect_rows_of(&[4]);
}

#[test]
fn exhausted_pools_are_counted_and_fail_nothing() {
    let mut rig = Rig::new(ROW, ROW);
    for value in 0..5 {
        rig.submit(&[value, value]).expect_rows_of(&[value + 1, value + 1]);
    }
    assert_eq!((rig.gpu.pinned.usage().misses, rig.gpu.memory.usage().misses), (10, 5));
    let warnings: Vec<String> = rig.warnings.try_iter().collect();
    assert_eq!(warnings.len(), 2, "one per pool: {warnings:?}");
    assert!(warnings[0].ends_with("raise --cuda-memory-pool-byte-size"));
    assert!(warnings[1].ends_with("raise --pinned-memory-pool-byte-size"));
}

#[test]
fn a_full_device_waits_for_the_batches_in_flight() {
    let mut rig = Rig::new(1 << 20, 0);
    rig.device.with(|state| (state.device_limit, state.hold_copies_out) = (Some(ROW), true));
    let first = rig.submit(&[1]);
    let device = Arc::clone(&rig.device);
    let release = std::thread::spawn(move || {
        device.wait_until(|state| state.refused_allocations == 1);
        device.with(|state| state.hold_copies_out = false);
    });
    rig.submit(&[2]).expect_rows_of(&[3]);
    first.expect_rows_of(&[2]);
    release.join().unwrap();
    assert_eq!(rig.submit(&[1, 2]).get().unwrap_err().message, "out of memory");
}

#[test]
fn a_failed_launch_costs_one_batch_and_its_memory_outlives_its_work() {
    let mut rig = Rig::new(1 << 20, 1 << 20);
    for (rows, message) in [(7, "seven rows"), (8, "bug in Nereid: eight rows")] {
        assert_eq!(rig.submit(&vec![0; rows]).get().unwrap_err().message, message);
        assert!(rig.started.try_recv().is_ok(), "the queued work ran before the batch was given up");
        assert_eq!(rig.gpu.memory.usage().used, 0);
    }
    rig.submit(&[5]).expect_rows_of(&[6]);
}

#[test]
fn an_answer_holds_its_pinned_block_until_it_is_dropped() {
    let mut rig = Rig::new(1 << 20, 1 << 20);
    let held = rig.submit(&[1]).get().unwrap();
    rig.submit(&[9]).expect_rows_of(&[10]);
    assert_eq!((held.data()[0], rig.gpu.pinned.usage().used), (2, ROW));
    drop(held);
    assert_eq!(rig.gpu.pinned.usage().used, 0);
}

#[test]
fn strings_and_empty_tensors_need_no_copy() {
    let mut rig = Rig::new(1 << 20, 1 << 20);
    let strings = Tensor::new(DataType::Bytes, &[1][..], &b"\x02\0\0\0hi"[..]).unwrap();
    let empty = Tensor::new(DataType::Fp32, &[1, 0][..], Vec::new()).unwrap();
    for tensor in [strings, empty] {
        assert_eq!(rig.submit_input(BatchInput::new(&tensor)).get().unwrap(), tensor);
    }
    assert_eq!(rig.device.with(|state| state.copies_in), 0);
}

#[test]
fn dropping_a_pipeline_finishes_its_batches_and_frees_everything() {
    let mut rig = Rig::new(1 << 20, ROW);
    let answers = [rig.submit(&[1]), rig.submit(&[2, 2])];
    let device = Arc::clone(&rig.device);
    drop(rig);
    for answer in answers {
        assert!(answer.0.try_recv().unwrap().is_ok());
    }
    assert!(device.with(|state| state.allocations.is_empty()));
}

#[test]
fn freed_blocks_join_up_again() {
    let rig = Rig::new(4096, 0);
    let pool = &rig.gpu.pinned;
    let mut blocks: Vec<_> = (0..16).map(|_| pool.allocate(1).unwrap()).collect();
    assert!(blocks.windows(2).all(|pair| pair[0].address().abs_diff(pair[1].address()) == 256));
    blocks.swap(3, 11);
    drop(blocks);
    let _whole = pool.allocate(4096).unwrap();
    assert_eq!(pool.usage(), PoolUsage { capacity: 4096, used: 4096, misses: 0 });
}

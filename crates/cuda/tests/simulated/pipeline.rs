//! Copies and compute that overlap, and the memory that they use.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;

use nereid_backend::BatchInputParts;
use nereid_cuda::{BatchLaunchArguments, DeviceTensor, GpuModel, HostOrDeviceTensor, PipelinedInstance, PoolUsage};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor};

use crate::gpu::{self, count, set, wait_until};
use crate::harness::{AMPLE, ExclusiveGpu, Harness, MIB, ROW, Sizes, row};

/// A model that adds one to every byte, in place. It fails on a batch of seven rows, and panics on eight.
struct Increment;

impl GpuModel for Increment {
    fn launch(&mut self, launch: &BatchLaunchArguments) -> Result<Vec<Option<HostOrDeviceTensor>>> {
        let Some(HostOrDeviceTensor::Device(DeviceTensor { address, byte_size, ref shape, .. })) = launch.inputs[0]
        else {
            return Ok(launch.inputs.to_vec());
        };
        if byte_size > 0 {
            gpu::launch(
                launch.resources.compute.id(),
                address,
                address,
                byte_size,
                Arc::new(|byte| byte.wrapping_add(1)),
            );
        }
        match shape[0] {
            7 => Err(Error::invalid("seven rows")),
            8 => panic!("eight rows"),
            _ => Ok(launch.inputs.to_vec()),
        }
    }
}

fn start(pinned: usize, on_device: usize) -> Harness {
    Harness::new(Sizes { pinned, on_device, ..AMPLE }, |resources| PipelinedInstance::new(resources, Increment))
}

#[test]
fn batches_go_through_pinned_memory_and_keep_their_own_rows() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, MIB);
    let answers: Vec<_> = (0..40).map(|value| harness.submit(&[value, value + 100])).collect();
    (1..).zip(answers).for_each(|(value, answer)| answer.expect_rows_of(&[value, value + 100]));
    assert_eq!(count(c"pageable_copies"), 0);
    let idle = PoolUsage { capacity: MIB, used: 0, misses: 0 };
    assert_eq!((harness.gpu.pinned.usage(), harness.gpu.memory.usage()), (idle, idle));
}

#[test]
fn an_output_may_stay_on_the_device_and_join_a_later_batch() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, MIB);
    harness.may_stay = vec![0];
    let kept = harness.submit(&[1, 2]).get().unwrap().split_rows(&[1, 1]).unwrap();
    assert!(kept[0].on_device().is_some());
    assert_eq!(harness.gpu.pinned.usage().used, 0);

    harness.may_stay.clear();
    let mut mixed = BatchInputParts::new(&kept[1]);
    let from_host = row(50);
    [&from_host, &from_host, &kept[0], &from_host].into_iter().for_each(|rows| mixed.push(rows));
    harness.submit_input(mixed).expect_rows_of(&[4, 51, 51, 3, 51]);
    drop(harness);
    // The model worked in place, but on a copy, and the kept output outlives its model.
    assert_eq!(kept[1].clone().into_host().unwrap().data(), &[3; ROW][..]);
}

#[test]
fn copy_in_compute_and_copy_out_overlap() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, MIB);
    set(c"hold_copies_out", 1);
    let first = harness.submit(&[1]);
    wait_until(c"kernels", 1);

    set(c"hold_kernels", 1);
    let second = harness.submit(&[2]);
    let third = harness.submit(&[3]);
    // The third is copied in while the second computes and the first is being copied out.
    wait_until(c"copies_in", 3);
    assert!(first.0.try_recv().is_err());

    set(c"hold_copies_out", 0);
    first.expect_rows_of(&[2]);
    assert_eq!(count(c"kernels"), 1);
    set(c"hold_kernels", 0);
    second.expect_rows_of(&[3]);
    third.expect_rows_of(&[4]);
}

#[test]
fn exhausted_pools_are_counted_and_fail_nothing() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(ROW, ROW);
    for value in 0..5 {
        harness.submit(&[value, value]).expect_rows_of(&[value + 1, value + 1]);
    }
    assert_eq!((harness.gpu.pinned.usage().misses, harness.gpu.memory.usage().misses), (10, 5));
    let warnings: Vec<String> = harness.notices.try_iter().collect();
    assert_eq!(warnings.len(), 1, "only the pinned pool's misses are slow: {warnings:?}");
    assert!(warnings[0].ends_with("raise --pinned-memory-pool-byte-size"));
}

#[test]
fn a_full_device_waits_for_the_batches_in_flight() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, 0);
    set(c"memory_limit", ROW * 3 / 2);
    set(c"hold_copies_out", 1);
    let first = harness.submit(&[1]);
    let release = thread::spawn(|| {
        wait_until(c"refused_allocations", 1);
        set(c"hold_copies_out", 0);
    });
    harness.submit(&[2]).expect_rows_of(&[3]);
    first.expect_rows_of(&[2]);
    release.join().unwrap();
    assert!(harness.submit(&[1, 2]).get().unwrap_err().message.contains("out of memory"));
}

#[test]
fn a_failed_launch_costs_one_batch_and_its_memory_outlives_its_work() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, MIB);
    for (kernels, rows, message) in [(1, 7, "seven rows"), (2, 8, "bug in Nereid: eight rows")] {
        assert_eq!(harness.submit(&vec![0; rows]).get().unwrap_err().message, message);
        assert_eq!(count(c"kernels"), kernels, "the queued work ran before the batch was given up");
        assert_eq!(harness.gpu.memory.usage().used, 0);
    }
    harness.submit(&[5]).expect_rows_of(&[6]);
}

#[test]
fn an_answer_holds_its_pinned_block_until_it_is_dropped() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, MIB);
    let held = harness.submit(&[1]).get().unwrap();
    harness.submit(&[9]).expect_rows_of(&[10]);
    assert_eq!((held.data()[0], harness.gpu.pinned.usage().used), (2, ROW));
    drop(held);
    assert_eq!(harness.gpu.pinned.usage().used, 0);
}

#[test]
fn strings_and_empty_tensors_need_no_copy() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, MIB);
    let strings = Tensor::new(DataType::Bytes, &[1][..], &b"\x02\0\0\0hi"[..]).unwrap();
    let empty = Tensor::new(DataType::Fp32, &[1, 0][..], Vec::new()).unwrap();
    for tensor in [strings, empty] {
        assert_eq!(harness.submit_input(BatchInputParts::new(&tensor)).get().unwrap(), tensor);
    }
    assert_eq!(count(c"copies_in"), 0);
}

#[test]
fn dropping_a_pipeline_finishes_its_batches_and_frees_everything() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, ROW);
    let answers = [harness.submit(&[1]), harness.submit(&[2, 2])];
    drop(harness);
    for answer in answers {
        assert!(answer.0.try_recv().unwrap().is_ok());
    }
}

#[test]
fn freed_blocks_join_up_again() {
    let _exclusive = ExclusiveGpu::take();
    let harness = start(4096, 0);
    let pool = &harness.gpu.pinned;
    let mut blocks: Vec<_> = (0..16).map(|_| pool.take(1).unwrap()).collect();
    assert!(blocks.windows(2).all(|pair| pair[0].address().abs_diff(pair[1].address()) == 256));
    blocks.swap(3, 11);
    drop(blocks);
    let _whole = pool.take(4096).unwrap();
    assert_eq!(pool.usage(), PoolUsage { capacity: 4096, used: 4096, misses: 0 });
}

#[test]
fn ten_thousand_batches_that_overflow_the_pool_allocate_and_free_nothing() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, ROW);
    // With all three batches in flight at their largest, the instance has all the memory that it will need.
    set(c"hold_kernels", 1);
    let mut in_flight: VecDeque<_> = (0..3).map(|_| (harness.submit(&[0; 4]), vec![1; 4])).collect();
    set(c"hold_kernels", 0);
    let names = [c"allocations", c"frees", c"device_bytes", c"pinned_bytes", c"events", c"streams"];
    let before = names.map(count);
    for round in 0..10_000 {
        let value = (round % 200) as u8;
        let rows = 1 + round % 4;
        in_flight.push_back((harness.submit(&vec![value; rows]), vec![value + 1; rows]));
        let (answer, expected) = in_flight.pop_front().unwrap();
        answer.expect_rows_of(&expected);
    }
    assert_eq!(names.map(count), before);
    assert!(harness.gpu.memory.usage().misses >= 7_500);
}

/// Checks that the simulated GPU exposes a missing event wait. Otherwise the other tests would prove nothing.
#[test]
fn without_waits_for_events_answers_are_wrong() {
    let _exclusive = ExclusiveGpu::take();
    let mut harness = start(MIB, MIB);
    set(c"ignore_waits", 1);
    let answers: Vec<_> = (0..40).map(|value| harness.submit(&[value])).collect();
    let answers: Vec<_> = answers.into_iter().map(|answer| answer.get().ok()).collect();
    assert!((1..).zip(answers).any(|(value, answer)| answer.is_some_and(|answer| answer != row(value))));
}

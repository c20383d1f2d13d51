//! Requests that are divided into parts, and instances that share the pool's threads.

use std::time::Duration;

use nereid_engine::{FailureReason, LoadedModelVersion, ModelPlan};
use nereid_status::ErrorCode;

use crate::harness::{Server, plan};

fn splitting(max_batch_size: usize) -> ModelPlan {
    ModelPlan { splits: true, shares_threads: true, ..plan("m", max_batch_size) }
}

#[test]
fn a_short_request_passes_the_rest_of_a_long_one() {
    let server = Server::new();
    let model = server.load(splitting(2));
    let long = server.send("m", &[1, 2, 3, 4, 5, 6]);
    let running = model.expect_batch(&[1, 2]);
    let short = server.send("m", &[7]);

    running.echo();
    model.expect_batch(&[7]).echo();
    assert_eq!(short.response(), [7]);
    model.expect_batch(&[3, 4]).echo();
    model.expect_batch(&[5, 6]).echo();
    assert_eq!(long.response(), [1, 2, 3, 4, 5, 6]);
    let stats = server.model("m").stats();
    assert_eq!((stats.execution_count, stats.inference_count, stats.success.count), (4, 7, 2));
}

#[test]
fn parts_that_end_out_of_order_are_joined_in_order() {
    let server = Server::new();
    let model = server.load_instances(splitting(2), 2);
    let client = server.send("m", &[1, 2, 3, 4]);
    let mut running = [model.next_batch(), model.next_batch()];
    running.sort_by_key(|batch| batch.inputs.clone());
    let [first, second] = running;
    second.finish(&[30, 40]);
    first.finish(&[10, 20]);
    assert_eq!(client.response(), [10, 20, 30, 40]);
}

#[test]
fn cancelling_a_request_drops_its_queued_parts_and_counts_once() {
    let server = Server::new();
    let model = server.load(splitting(2));
    let client = server.send("m", &[1, 2, 3, 4, 5, 6]);
    let running = model.expect_batch(&[1, 2]);
    client.cancel();
    client.expect_error(ErrorCode::Cancelled, "");
    running.expect_stop_request();
    running.fail("stopped");

    let next = server.send("m", &[7]);
    model.expect_batch(&[7]).echo();
    assert_eq!(next.response(), [7]);
    let stats = server.model("m").stats();
    assert_eq!((stats.fail.count, stats.faults[FailureReason::Cancelled as usize]), (1, 1));
}

#[test]
fn an_unload_waits_for_every_part_of_a_request_that_has_started() {
    let server = Server::new();
    let model = server.load(splitting(2));
    let client = server.send("m", &[1, 2, 3]);
    let running = model.expect_batch(&[1, 2]);
    let unloaded = server.engine.withdraw("m".into(), "unloaded".into(), false);
    let unloading = std::thread::spawn(move || LoadedModelVersion::retire(unloaded));

    running.echo();
    model.expect_batch(&[3]).echo();
    assert_eq!(client.response(), [1, 2, 3]);
    unloading.join().unwrap();
    model.expect_unloaded();
}

#[test]
fn an_instance_with_no_thread_is_woken_when_a_batchs_delay_ends() {
    let server = Server::new();
    let mut plan = splitting(4);
    plan.policy.max_delay = Duration::from_millis(5);
    let model = server.load(plan);
    for row in [1, 2] {
        let client = server.send("m", &[row]);
        model.expect_batch(&[row]).echo();
        assert_eq!(client.response(), [row]);
    }
}

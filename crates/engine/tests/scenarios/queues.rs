//! A model's queue: batching, priorities, limits, timeouts, cancellation, failed batches and draining.

use std::thread;
use std::time::Duration;

use nereid_engine::{AdmissionLimits, EngineSettings, FailureReason, LoadedModelVersion, ModelPlan};
use nereid_status::ErrorCode;
use nereid_wire::RequestContext;

use crate::harness::{Server, plan, plan_with_full_batches};

fn failure_count(server: &Server, reason: FailureReason) -> u64 {
    server.model("m").stats().faults[reason as usize]
}

#[test]
fn requests_that_arrive_during_a_batch_share_the_next_up_to_its_size() {
    let server = Server::new();
    let model = server.load(plan("m", 3));
    let _first = server.send("m", &[1]);
    let running = model.expect_batch(&[1]);
    let [two_rows, one_row, overflow] = [&[2, 3][..], &[4], &[5]].map(|rows| server.send("m", rows));

    running.echo();
    model.expect_batch(&[2, 3, 4]).finish(&[20, 30, 40]);
    model.expect_batch(&[5]).finish(&[50]);

    assert_eq!(two_rows.response(), [20, 30]);
    assert_eq!(one_row.response(), [40]);
    assert_eq!(overflow.response(), [50]);
    let stats = server.model("m").stats();
    assert_eq!((stats.execution_count, stats.inference_count, stats.success.count), (3, 5, 4));
}

#[test]
fn a_batch_that_is_not_full_starts_when_its_delay_ends() {
    let server = Server::new();
    let mut plan = plan("m", 4);
    plan.policy.max_delay = Duration::from_millis(5);
    let model = server.load(plan);
    let client = server.send("m", &[1]);
    model.expect_batch(&[1]).echo();
    assert_eq!(client.response(), [1]);
}

#[test]
fn a_higher_priority_overtakes_and_equal_ones_keep_their_order() {
    let server = Server::new();
    let mut plan = plan("m", 1);
    plan.policy.priority_levels = 2;
    plan.policy.default_level = 2;
    let model = server.load(plan);
    let _first = server.send("m", &[1]);
    let running = model.expect_batch(&[1]);
    let _ordinary = [server.send("m", &[2]), server.send("m", &[3])];
    let _urgent = server.send_with("m", &[4], RequestContext { priority: 1, ..RequestContext::default() });

    running.echo();
    for row in [4, 2, 3] {
        model.expect_batch(&[row]).echo();
    }
}

#[test]
fn a_full_queue_rejects_at_once_and_accepts_again_when_it_has_moved() {
    let server = Server::new();
    let mut plan = plan("m", 1);
    plan.policy.default_queue.max_size = Some(1);
    let model = server.load(plan);
    let _first = server.send("m", &[1]);
    let running = model.expect_batch(&[1]);
    let _queued = server.send("m", &[2]);

    server.send("m", &[3]).expect_error(ErrorCode::Unavailable, "Exceeds maximum queue size");
    assert_eq!(failure_count(&server, FailureReason::QueueFull), 1);

    running.echo();
    let running = model.expect_batch(&[2]);
    let _accepted = server.send("m", &[4]);
    running.echo();
    model.expect_batch(&[4]).echo();
}

#[test]
fn the_byte_limit_counts_waiting_requests_of_one_model_but_not_running_ones() {
    let bounds = AdmissionLimits { model_bytes: 1, ..AdmissionLimits::default() };
    let server = Server::with_settings(EngineSettings { bounds, ..EngineSettings::default() });
    let model = server.load(plan("m", 1));
    let other = server.load(plan("other", 1));
    let _first = server.send("m", &[1]);
    let running = model.expect_batch(&[1]);
    let _queued = server.send("m", &[2]);

    server.send("m", &[3]).expect_error(ErrorCode::Unavailable, "--max-queue-byte-size");
    let _unaffected = server.send("other", &[4]);
    other.expect_batch(&[4]).echo();

    running.echo();
    model.expect_batch(&[2]).echo();
    assert_eq!(server.engine.held_bytes(), 0);
}

#[test]
fn a_queued_request_times_out_while_the_instance_is_busy() {
    let server = Server::new();
    let model = server.load(plan("m", 1));
    let _first = server.send("m", &[1]);
    let running = model.expect_batch(&[1]);
    let hurried = server.send_with(
        "m",
        &[2],
        RequestContext { timeout: Some(Duration::from_millis(5)), ..RequestContext::default() },
    );
    let _patient = server.send("m", &[3]);

    hurried.expect_error(ErrorCode::Unavailable, "Request timeout expired");
    assert_eq!(failure_count(&server, FailureReason::QueueTimeout), 1);

    running.echo();
    model.expect_batch(&[3]).echo();
}

#[test]
fn a_request_that_is_cancelled_in_the_queue_never_runs() {
    let server = Server::new();
    let model = server.load(plan_with_full_batches("m", 2));
    let cancelled = server.send("m", &[1]);
    cancelled.cancel();
    cancelled.expect_error(ErrorCode::Cancelled, "");

    let _others = [server.send("m", &[2]), server.send("m", &[3])];
    model.expect_batch(&[2, 3]).echo();
    assert_eq!(failure_count(&server, FailureReason::Cancelled), 1);
}

#[test]
fn a_running_batch_is_asked_to_stop_once_all_its_callers_have_cancelled() {
    let server = Server::new();
    let model = server.load(plan_with_full_batches("m", 2));
    let clients = [server.send("m", &[1]), server.send("m", &[2])];
    let running = model.expect_batch(&[1, 2]);

    clients.iter().for_each(|client| client.cancel());
    running.expect_stop_request();
    running.fail("interrupted");

    for client in clients {
        client.expect_error(ErrorCode::Cancelled, "");
    }
}

#[test]
fn a_failed_batch_is_rerun_one_request_at_a_time_and_only_the_bad_one_fails() {
    let server = Server::new();
    let model = server.load(plan_with_full_batches("m", 3));
    let [before, bad, after] = [1, 2, 3].map(|row| server.send("m", &[row]));

    model.expect_batch(&[1, 2, 3]).fail("an error that quotes someone's data");
    model.expect_batch(&[1]).echo();
    model.expect_batch(&[2]).fail("2 is out of range");
    model.expect_batch(&[3]).echo();

    assert_eq!([before.response(), after.response()], [[1], [3]]);
    bad.expect_error(ErrorCode::Internal, "2 is out of range");
    assert_eq!(failure_count(&server, FailureReason::Model), 1);
}

#[test]
fn a_model_whose_batch_differs_from_its_lone_runs_is_no_longer_batched() {
    let server = Server::new();
    let model = server.load(ModelPlan { tries_batches: true, ..plan_with_full_batches("m", 2) });
    let [first, second] = [10, 200].map(|row| server.send("m", &[row]));

    model.expect_batch(&[10, 200]).finish(&[200, 10]);
    // The safety check runs the first request alone twice, and then each request is rerun.
    for row in [10, 10, 10, 200] {
        model.expect_batch(&[row]).echo();
    }
    assert_eq!([first.response(), second.response()], [[10], [200]]);

    let _later = [1, 2].map(|row| server.send("m", &[row]));
    model.expect_batch(&[1]).echo();
}

#[test]
fn preserved_ordering_holds_a_reply_until_the_earlier_ones_are_sent() {
    let server = Server::new();
    let model = server.load_instances(ModelPlan { preserve_ordering: true, ..plan("m", 1) }, 2);
    let first = server.send("m", &[1]);
    let slow = model.expect_batch(&[1]);
    let second = server.send("m", &[2]);
    model.expect_batch(&[2]).echo();
    // The second instance takes another batch only after it has completed its last.
    let _third = server.send("m", &[3]);
    model.expect_batch(&[3]).echo();
    second.expect_no_reply_yet();

    slow.echo();
    assert_eq!([first.response(), second.response()], [[1], [2]]);
}

#[test]
fn an_unload_runs_queued_requests_without_delay_and_rejects_new_ones() {
    let server = Server::new();
    let model = server.load(plan_with_full_batches("m", 4));
    let queued = server.send("m", &[1]);

    let unloaded = server.engine.withdraw("m".into(), "unloaded".into(), false);
    let unload = thread::spawn(|| LoadedModelVersion::retire(unloaded));
    let running = model.expect_batch(&[1]);
    server.send("m", &[2]).expect_error(ErrorCode::NotFound, "has no available versions: unloaded");
    assert!(!unload.is_finished());

    running.echo();
    assert_eq!(queued.response(), [1]);
    model.expect_unloaded();
    unload.join().unwrap();
}

#[test]
fn an_abort_fails_queued_requests_and_lets_running_ones_finish() {
    let server = Server::new();
    let model = server.load(plan("m", 1));
    let first = server.send("m", &[1]);
    let running = model.expect_batch(&[1]);
    let queued = server.send("m", &[2]);

    server.engine.shared.abort();
    queued.expect_error(ErrorCode::Unavailable, "model 'm' is shutting down");

    running.echo();
    assert_eq!(first.response(), [1]);
    model.expect_unloaded();
}

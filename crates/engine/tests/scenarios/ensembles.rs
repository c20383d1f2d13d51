//! Ensembles: fan-out and join, failing steps, cancellation, limits, draining and decoupled steps.

use std::sync::{Arc, mpsc};
use std::thread;

use nereid_backend::{RequestTask, TaskResponse};
use nereid_engine::{EnsemblePlan, ModelPlan, StepPlan};
use nereid_status::{Error, ErrorCode};

use crate::harness::{FakeModel, Server, input, next, plan, plan_with_full_batches, tensor};

/// A step that reads the numbered tensors as `x` and `y`, and writes the tensor `output`.
fn step(model: &str, inputs: &[usize], output: usize) -> StepPlan {
    StepPlan {
        needed_inputs: Vec::new(),
        model: model.into(),
        version: None,
        inputs: ["x", "y"].map(String::from).into_iter().zip(inputs.iter().copied()).collect(),
        outputs: vec![("out".into(), output)],
        masked_outputs: Vec::new(),
        is_decoupled: false,
        is_stateful: false,
    }
}

/// The ensemble `e`, whose input is tensor 0 and whose output is that of its last step.
fn ensemble(steps: Vec<StepPlan>) -> ModelPlan {
    let outputs = vec![steps.last().unwrap().outputs[0].1];
    let is_decoupled = steps.iter().any(|step| step.is_decoupled);
    ModelPlan { ensemble: EnsemblePlan { steps, outputs, max_in_flight: None }, is_decoupled, ..plan("e", 1) }
}

/// Loads an ensemble whose input goes to `left` and `right`, and whose `join` reads the outputs of both.
fn load_diamond(server: &Server) -> [FakeModel; 3] {
    server.load_ensemble(ensemble(vec![step("left", &[0], 1), step("right", &[0], 2), step("join", &[1, 2], 3)]));
    let join = ModelPlan { inputs: vec![input("x"), input("y")], ..plan("join", 1) };
    [plan("left", 1), plan("right", 1), join].map(|plan| server.load(plan))
}

/// Loads an ensemble in which `each` reads the stream of the decoupled model `stream`.
fn load_stream(server: &Server) -> (mpsc::Receiver<RequestTask>, FakeModel) {
    let stream = StepPlan { is_decoupled: true, ..step("stream", &[0], 1) };
    server.load_ensemble(ensemble(vec![stream, step("each", &[1], 2)]));
    (server.load_decoupled("stream"), server.load(plan("each", 1)))
}

fn streamed(row: u8) -> TaskResponse {
    TaskResponse { outputs: vec![("out".into(), tensor(&[row]))], ..TaskResponse::default() }
}

#[test]
fn branches_run_at_the_same_time_and_the_join_gets_both_outputs() {
    let server = Server::new();
    let [left, right, join] = load_diamond(&server);
    let client = server.send("e", &[1]);

    let on_left = left.expect_batch(&[1]);
    right.expect_batch(&[1]).finish(&[20]);
    on_left.finish(&[10]);

    let joined = join.next_batch();
    assert_eq!(joined.inputs, [[10], [20]]);
    joined.finish(&[30]);
    assert_eq!(client.response(), [30]);
}

#[test]
fn a_failing_step_fails_the_request_at_once_and_cancels_the_other_branch() {
    let server = Server::new();
    let [left, right, _join] = load_diamond(&server);
    let client = server.send("e", &[1]);
    let on_right = right.expect_batch(&[1]);

    left.expect_batch(&[1]).fail("out of memory");

    client.expect_error(ErrorCode::Internal, "in ensemble 'e', model 'left': out of memory");
    on_right.expect_stop_request();
}

#[test]
fn a_step_whose_model_is_not_loaded_fails_the_request() {
    let server = Server::new();
    server.load_ensemble(ensemble(vec![step("absent", &[0], 1)]));
    server.send("e", &[1]).expect_error(ErrorCode::NotFound, "in ensemble 'e', Request for unknown model: 'absent'");
}

#[test]
fn a_cancelled_request_leaves_the_queues_of_its_steps_and_starts_no_more() {
    let server = Server::new();
    let [left, right, join] = load_diamond(&server);
    let _direct = server.send("left", &[9]);
    let keeps_left_busy = left.expect_batch(&[9]);
    let client = server.send("e", &[1]);
    let on_right = right.expect_batch(&[1]);
    assert_eq!(server.model("left").pending(), 1);

    client.cancel();
    client.expect_error(ErrorCode::Cancelled, "");
    assert_eq!(server.model("left").pending(), 0);

    keeps_left_busy.echo();
    on_right.echo();
    server.engine.drain();
    join.expect_unloaded();
}

#[test]
fn requests_over_the_in_flight_limit_wait_outside_the_queue_of_their_step() {
    let server = Server::new();
    let mut limited = ensemble(vec![step("m", &[0], 1)]);
    limited.ensemble.max_in_flight = Some(1);
    server.load_ensemble(limited);
    let model = server.load(plan("m", 1));
    let [first, second] = [1, 2].map(|row| server.send("e", &[row]));

    let running = model.expect_batch(&[1]);
    assert_eq!(server.model("m").pending(), 0);
    running.echo();
    model.expect_batch(&[2]).echo();
    assert_eq!([first.response(), second.response()], [[1], [2]]);
}

#[test]
fn a_drain_rejects_new_requests_but_runs_the_later_steps_of_accepted_ones() {
    let server = Server::new();
    server.load_ensemble(ensemble(vec![step("a", &[0], 1), step("b", &[1], 2)]));
    // The first step waits for a full batch, so it starts only once the drain has begun.
    let a = server.load(plan_with_full_batches("a", 2));
    let b = server.load(plan("b", 1));
    let client = server.send("e", &[1]);

    let engine = Arc::clone(&server.engine);
    let drain = thread::spawn(move || engine.drain());
    let first_step = a.expect_batch(&[1]);
    server.send("e", &[9]).expect_error(ErrorCode::Unavailable, "the server is shutting down");

    first_step.finish(&[2]);
    b.expect_batch(&[2]).finish(&[3]);
    assert_eq!(client.response(), [3]);
    drain.join().unwrap();
}

#[test]
fn each_response_of_a_decoupled_step_runs_the_next_step_in_order() {
    let server = Server::new();
    let (tasks, each) = load_stream(&server);
    let client = server.send("e", &[1]);

    let mut sender = next(&tasks).sender;
    sender.send(streamed(2), None).unwrap();
    sender.send(streamed(3), None).unwrap();
    sender.finish(Ok(TaskResponse::default()));

    each.expect_batch(&[2]).finish(&[20]);
    assert_eq!(next(&client.streamed), [20]);
    client.expect_no_reply_yet();
    each.expect_batch(&[3]).finish(&[30]);
    assert_eq!(client.response(), [30]);
}

#[test]
fn a_decoupled_step_that_fails_midway_ends_the_stream_with_its_error() {
    let server = Server::new();
    let (tasks, each) = load_stream(&server);
    let client = server.send("e", &[1]);
    let mut sender = next(&tasks).sender;
    sender.send(streamed(2), None).unwrap();
    each.expect_batch(&[2]).echo();
    assert_eq!(next(&client.streamed), [2]);

    sender.finish(Err(Error::internal("lost its place")));
    client.expect_error(ErrorCode::Internal, "in ensemble 'e', model 'stream': lost its place");
}

#[test]
fn a_cancellation_reaches_a_decoupled_step_that_is_running() {
    let server = Server::new();
    let (tasks, _each) = load_stream(&server);
    let client = server.send("e", &[1]);
    let sender = next(&tasks).sender;
    let (report, notified) = mpsc::channel();
    sender.on_cancel(move || report.send(()).unwrap());

    client.cancel();
    next(&notified);
    client.expect_error(ErrorCode::Cancelled, "");
}

#[test]
fn every_part_of_a_long_list_uses_the_model_that_the_first_did() {
    let server = Server::new();
    server.load_ensemble(ModelPlan { splits: true, ..ensemble(vec![step("m", &[0], 1)]) });
    let first_version = server.load(plan("m", 1));
    let rows: Vec<u8> = (0..=u8::MAX).collect();
    let client = server.send("e", &rows);
    let running = first_version.next_batch();
    let _second_version = server.load(plan("m", 1));

    running.echo();
    (1..rows.len()).for_each(|_| first_version.next_batch().echo());
    assert_eq!(client.response(), rows);
    first_version.expect_unloaded();
}

#[test]
fn a_long_list_is_not_refused_because_its_own_parts_fill_a_queue() {
    let server = Server::new();
    server.load_ensemble(ModelPlan { splits: true, ..ensemble(vec![step("m", &[0], 1)]) });
    let mut member = plan("m", 1);
    member.policy.default_queue.max_size = Some(1);
    let model = server.load(member);
    let client = server.send("e", &[1, 2, 3, 4, 5, 6]);
    (0..6).for_each(|_| model.next_batch().echo());
    assert_eq!(client.response(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_long_list_reserves_its_whole_response_once_a_part_has_ended() {
    let server = Server::new();
    server.load_ensemble(ModelPlan { splits: true, ..ensemble(vec![step("m", &[0], 1)]) });
    let model = server.load(plan("m", 1));
    let client = server.send("e", &[1, 2, 3]);
    model.next_batch().echo();
    let second = model.next_batch();
    assert_eq!(server.engine.shared.responses.used_bytes(), 3);
    second.echo();
    model.next_batch().echo();
    client.response();
    assert_eq!(server.engine.shared.responses.used_bytes(), 0);
}

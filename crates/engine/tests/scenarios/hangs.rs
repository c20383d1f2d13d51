//! A runtime that cannot be stopped hangs. Whatever it was running for, its callers get a reply.

use std::thread;
use std::time::Duration;

use nereid_engine::{LoadedModelVersion, ModelPlan, RowProbeMode};
use nereid_status::ErrorCode;

use crate::harness::{Client, Server, next, plan_with_full_batches};

fn watched_plan() -> ModelPlan {
    ModelPlan { is_native: true, hang_limit: Some(Duration::from_secs(1)), ..plan_with_full_batches("m", 2) }
}

fn send_two(server: &Server) -> [Client; 2] {
    [server.send("m", &[10]), server.send("m", &[20])]
}

#[track_caller]
fn expect_failure_and_reload(server: &Server, clients: [Client; 2]) {
    for client in clients {
        client.expect_error(ErrorCode::Unavailable, "model 'm' is being loaded again, since its instances hung");
    }
    assert_eq!(next(&server.reloads), "m");
}

#[test]
fn a_hang_in_a_batch_fails_its_callers() {
    let server = Server::new();
    let model = server.load(watched_plan());
    let clients = send_two(&server);
    let _hung = model.expect_batch(&[10, 20]);
    expect_failure_and_reload(&server, clients);
}

#[test]
fn a_hang_in_the_probe_fails_its_callers() {
    let server = Server::new();
    let model = server.load(ModelPlan { row_probe: RowProbeMode::Decides, ..watched_plan() });
    let clients = send_two(&server);
    let _hung = model.expect_batch(&[10]);
    expect_failure_and_reload(&server, clients);
}

#[test]
fn a_hang_in_a_batch_under_the_safety_check_fails_its_callers() {
    let server = Server::new();
    let model = server.load(ModelPlan { tries_batches: true, ..watched_plan() });
    let clients = send_two(&server);
    let _hung = model.expect_batch(&[10, 20]);
    expect_failure_and_reload(&server, clients);
}

#[test]
fn a_hang_in_a_lone_run_of_the_safety_check_fails_its_callers() {
    let server = Server::new();
    let model = server.load(ModelPlan { tries_batches: true, ..watched_plan() });
    let clients = send_two(&server);
    model.expect_batch(&[10, 20]).echo();
    let _hung = model.expect_batch(&[10]);
    expect_failure_and_reload(&server, clients);
}

#[test]
fn another_instance_serves_the_callers_of_a_hung_probe_and_the_model_still_unloads() {
    let server = Server::new();
    let model = server.load_instances(ModelPlan { row_probe: RowProbeMode::Warns, ..watched_plan() }, 2);
    let [first, second] = send_two(&server);
    let hung = model.expect_batch(&[10]);

    model.expect_batch(&[10]).echo();
    model.expect_batch(&[20]).echo();
    assert_eq!([first.response(), second.response()], [[10], [20]]);

    // The abandoned instance's thread comes back, and must not end the same batch again.
    hung.echo();
    let unloaded = server.engine.withdraw("m".into(), "unloaded".into(), false);
    thread::spawn(|| LoadedModelVersion::retire(unloaded));
    model.expect_unloaded();
}

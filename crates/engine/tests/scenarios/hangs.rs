//! A runtime that cannot be stopped hangs. Whatever it was running for, its callers get a reply.

use std::time::Duration;

use nereid_engine::Plan;
use nereid_status::Code;

use crate::harness::{Client, Server, next, plan_with_full_batches};

fn watched_plan() -> Plan {
    Plan { is_native: true, hang_limit: Some(Duration::from_secs(1)), ..plan_with_full_batches("m", 2) }
}

fn send_two(server: &Server) -> [Client; 2] {
    [server.send("m", &[10]), server.send("m", &[20])]
}

#[track_caller]
fn expect_failure_and_reload(server: &Server, clients: [Client; 2]) {
    for client in clients {
        client.expect_error(Code::Unavailable, "model 'm' is being loaded again, since its instances hung");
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

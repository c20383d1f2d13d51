use super::*;
use crate::RequestTargetAndOrigin;

fn failed(model: &str, began: Instant, message: &str) -> RequestTrace {
    let mut trace =
        RequestTrace::refused(RequestTargetAndOrigin::internal(model.into(), None), began, &Error::invalid(message));
    trace.span.model_version = Some(1);
    trace.span.duration = Some(Duration::ZERO);
    trace
}

fn took(model: &str, began: Instant, milliseconds: u64) -> RequestTrace {
    let mut trace = failed(model, began, "");
    trace.span.error = None;
    trace.span.duration = Some(Duration::from_millis(milliseconds));
    trace
}

fn milliseconds(recent: &RecentRequests, model: &str) -> Vec<u128> {
    let own = recent.list().into_iter().filter(|trace| *trace.span.model_name == *model);
    let mut times: Vec<_> = own.map(|trace| trace.span.duration.unwrap().as_millis()).collect();
    times.sort_unstable();
    times
}

#[test]
fn a_model_keeps_its_slowest_until_they_are_old() {
    let recent = RecentRequests::default();
    let start = Instant::now();
    (0..100).for_each(|step| recent.offer(&took("m", start, step * 37 % 100)));
    assert_eq!(milliseconds(&recent, "m"), Vec::from_iter(80..100));

    (0..20).for_each(|_| recent.offer(&took("m", start + Duration::from_secs(301), 11)));
    assert_eq!(milliseconds(&recent, "m"), [11; 20]);
}

#[test]
fn slower_models_leave_room_for_a_quick_one() {
    let recent = RecentRequests::default();
    let start = Instant::now();
    recent.offer(&took("quick", start, 9));
    recent.offer(&took("quick", start, 10));
    (0..1000).for_each(|step| recent.offer(&took(&format!("slow{}", step % 9), start, 1000 + step)));
    assert_eq!(milliseconds(&recent, "quick"), [10]);
    assert_eq!(recent.list().len(), 100);
}

#[test]
fn failures_of_many_models_take_a_fixed_number_of_places() {
    let recent = RecentRequests::default();
    let start = Instant::now();
    (0..5000).for_each(|step| recent.offer(&failed(&step.to_string(), start + Duration::from_secs(step), "no")));
    let names: Vec<_> = recent.list().iter().map(|trace| trace.span.model_name.to_string()).collect();
    assert_eq!(names, Vec::from_iter((4900..5000).rev().map(|step| step.to_string())));
}

#[test]
fn a_message_loses_what_it_quotes_of_a_malformed_request() {
    let recent = RecentRequests::default();
    recent.offer(&failed("m", Instant::now(), "input 'x': expected a number, got `secret` at byte 9"));
    assert_eq!(recent.list()[0].span.error.as_ref().unwrap().message, "input 'x': expected a number, …");
}

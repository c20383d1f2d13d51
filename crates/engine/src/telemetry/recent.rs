//! The traces of recent slow and failed requests, in a fixed number of places that the models share fairly.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nereid_status::Error;
use parking_lot::Mutex;

use crate::{RequestTrace, Span};

/// A quicker request is never called slow, which spares the quickest models the lock.
const MIN_SLOW: Duration = Duration::from_millis(10);
/// A slow request keeps its place from quicker ones for this long.
const MAX_SLOW_AGE: Duration = Duration::from_secs(300);

const MAX_PER_MODEL: usize = 20;
/// The most traces of each kind: slow, and failed.
const MAX_TRACES: usize = 100;
const MAX_KEPT_STEPS: usize = 64;
const MAX_ID_CHARS: usize = 200;
const MAX_MESSAGE_CHARS: usize = 500;

/// How the message about a malformed request begins to quote it.
const QUOTE_OPENINGS: [&str; 4] = ["got `", "got [", "got {", "\""];

#[derive(Default)]
pub struct RecentRequests {
    slow: Mutex<TracesByModel>,
    failed: Mutex<TracesByModel>,
}

/// The requests that reached no version share one list, since their callers choose the names.
#[derive(Default)]
struct TracesByModel {
    lists: BTreeMap<Option<Arc<str>>, Vec<RequestTrace>>,
    count: usize,
}

impl RecentRequests {
    /// Keeps a copy of a trace if it is among its model's slowest, or its latest to fail.
    pub(crate) fn offer(&self, trace: &RequestTrace) {
        let Span { began, duration, error, .. } = &trace.span;
        let duration = duration.unwrap_or_default();
        if error.is_some() {
            self.failed.lock().offer(trace, |span| span.began + span.duration.unwrap_or_default());
        } else if duration >= MIN_SLOW {
            let is_recent = |ended: Instant| ended + MAX_SLOW_AGE > *began + duration;
            self.slow.lock().offer(trace, |span| span.duration.filter(|&it| is_recent(span.began + it)));
        }
    }

    /// The kept traces, the latest first.
    pub fn list(&self) -> Vec<RequestTrace> {
        let of = |kind: &Mutex<TracesByModel>| kind.lock().lists.values().flatten().cloned().collect::<Vec<_>>();
        let mut traces = [of(&self.slow), of(&self.failed)].concat();
        traces.sort_by_key(|trace| Reverse(trace.span.began));
        traces
    }
}

impl TracesByModel {
    /// Adds a trace. If there is no room, the one of least `worth` in the longest list goes, which may be the new one.
    fn offer<Worth: Ord>(&mut self, trace: &RequestTrace, worth: impl Fn(&Span) -> Worth) {
        let model = trace.span.model_version.map(|_| Arc::clone(&trace.span.model_name));
        let least = |list: &[RequestTrace]| list.iter().map(|kept| worth(&kept.span)).zip(0..).min();
        let own = self.lists.get(&model).map_or(0, Vec::len);
        if own == MAX_PER_MODEL || self.count == MAX_TRACES {
            let longer = self.lists.iter().filter(|(_, list)| list.len() > own);
            let longest = longer.max_by_key(|(_, list)| (list.len(), Reverse(least(list))));
            let loser = longest.map_or(&model, |(name, _)| name).clone();
            let list = self.lists.get_mut(&loser).expect("a full collection has a longest list");
            let (lowest, index) = least(list).expect("no list is empty");
            if loser == model && lowest > worth(&trace.span) {
                return;
            }
            list.swap_remove(index);
            self.count -= 1;
            if list.is_empty() {
                self.lists.remove(&loser);
            }
        }
        self.lists.entry(model).or_default().push(bounded_copy(trace));
        self.count += 1;
    }
}

/// A copy of limited size, without what the server's messages quote of a malformed request.
fn bounded_copy(trace: &RequestTrace) -> RequestTrace {
    let shorten = |error: &Error| {
        let text = error.to_string();
        let quote = QUOTE_OPENINGS.iter().filter_map(|opening| text.find(opening)).min();
        match quote.filter(|_| trace.is_malformed) {
            Some(at) => Error::new(error.code, format!("{:.MAX_MESSAGE_CHARS$}…", &text[..at])),
            None => Error::new(error.code, format!("{text:.MAX_MESSAGE_CHARS$}")),
        }
    };
    RequestTrace {
        call_id: trace.call_id.chars().take(MAX_ID_CHARS).collect(),
        request_id: format!("{:.MAX_ID_CHARS$}", trace.request_id),
        protocol: trace.protocol,
        traceparent: None,
        tracestate: None,
        span: Span { error: trace.span.error.as_ref().map(shorten), ..trace.span.clone() },
        steps: Vec::from_iter(
            trace.steps.iter().take(MAX_KEPT_STEPS).map(|step| Span {
                error: step.error.as_ref().map(|error| Error::new(error.code, "")),
                ..step.clone()
            }),
        ),
        is_malformed: trace.is_malformed,
    }
}

#[cfg(test)]
mod tests;

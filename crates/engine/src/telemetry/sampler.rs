//! Chooses the requests whose traces are exported.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::RequestTargetAndOrigin;

/// Which requests are traced. A rate of `None` traces nothing, 0 only the requests that callers trace, and N also one
/// in N of the rest.
#[derive(Default)]
pub struct TraceSamplingRates {
    pub rate: Option<u64>,
    pub rates_by_model: HashMap<String, Option<u64>>,
    /// Whether the sampled flag in a caller's trace context decides if its request is traced.
    pub follows_callers: bool,
}

/// Decides which requests are traced.
#[derive(Default)]
pub struct TraceSampler {
    sampling: RwLock<TraceSamplingRates>,
    /// The number of requests so far, for each model. With one shared count, alternating traffic to two models could
    /// leave one never sampled.
    seen: RwLock<HashMap<Arc<str>, AtomicU64>>,
}

impl TraceSampler {
    pub fn configure(&self, sampling: TraceSamplingRates) {
        *self.sampling.write() = sampling;
    }

    /// Whether to export the trace of a request. It removes a caller's trace context that is malformed, or is not to be followed.
    pub(crate) fn sample(&self, model: &Arc<str>, origin: &mut RequestTargetAndOrigin) -> bool {
        let sampling = self.sampling.read();
        let Some(rate) = *sampling.rates_by_model.get(&**model).unwrap_or(&sampling.rate) else { return false };
        let verdict = origin.traceparent.as_deref().filter(|_| sampling.follows_callers).and_then(is_sampled);
        if verdict.is_none() {
            origin.traceparent = None;
            origin.tracestate = None;
        }
        verdict.unwrap_or_else(|| rate > 0 && self.count(model).is_multiple_of(rate))
    }

    fn count(&self, model: &Arc<str>) -> u64 {
        let next = |seen: &AtomicU64| seen.fetch_add(1, Relaxed) + 1;
        let known = self.seen.read().get(model).map(next);
        known.unwrap_or_else(|| next(self.seen.write().entry(Arc::clone(model)).or_default()))
    }
}

/// The sampled flag of a `traceparent` header, or `None` if the header is malformed.
fn is_sampled(traceparent: &str) -> Option<bool> {
    let parts: Vec<&str> = traceparent.splitn(5, '-').collect();
    let [version, trace, span, flags, ..] = parts[..] else { return None };
    let is_hex = |text: &str, length| text.len() == length && text.bytes().all(|b| b"0123456789abcdef".contains(&b));
    let is_id = |text: &str, length| is_hex(text, length) && text.bytes().any(|digit| digit != b'0');
    let is_known = is_hex(version, 2) && version != "ff" && (version != "00" || parts.len() == 4);
    let is_valid = is_known && is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2);
    u8::from_str_radix(flags, 16).ok().filter(|_| is_valid).map(|flags| flags & 1 == 1)
}

//! Whether a request's answer is the same whoever shares its batch.
//!
//! Before requests first share a batch, and before the first that pads, a [`probe`] runs one of them beside neighbours
//! that are made to show any influence. The [`trial`] then compares real batches with lone runs, at their real size.

mod neighbours;
mod probe;
mod safety_check;
mod tolerance;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nereid_backend::{Instance, Level};
use nereid_status::contain_panic;
use parking_lot::{Mutex, RwLock};

use self::probe::{Probe, Verdict};
pub(crate) use self::safety_check::Trials;
use crate::RowProbe;
use crate::request::job::{Job, Work};
use crate::scheduling::queue::Queue;

/// A probe needs a request that the model accepts, so a bad one must not decide for its whole batch.
const WITNESSES_PER_BATCH: usize = 3;
/// The batches that could not be probed, after which the log says so.
const DOUBTS_BEFORE_NOTICE: usize = 8;

/// It bounds the classes of shapes that callers can have probed and kept.
const CLASS_BITS: usize = 16;

const STATELESS_FIX: &str = "to batch it all the same, write `dynamic_batching { }`";
const STATEFUL_FIX: &str = "to batch it all the same, set the parameter nereid.batching to \"on\"";
pub(crate) const BATCH_AXIS_FIX: &str = "if its first axis is not the batch, write `max_batch_size: 0`";
pub(crate) const PADDING_FIX: &str = "check that it masks the values of nereid.pad, and the axes of nereid.trim";

#[derive(Default)]
pub(crate) struct Independence {
    pub(crate) trials: Trials,
    rows: Question,
    padding: Question,
}

#[derive(Default)]
struct Question {
    /// The [`shape_class`]es that it is shown for.
    shown: RwLock<HashSet<u64>>,
    is_refuted: AtomicBool,
    /// The batches so far on which it stayed open. A probe holds the lock.
    doubts: Mutex<usize>,
}

enum Answer {
    Shown,
    /// The reason is given once, to the batch whose probe found it.
    Refuted(Option<String>),
    /// The reason is given once, when the doubts have mounted up.
    Open(Option<String>),
}

impl Question {
    fn answer(&self, class: u64) -> Option<Answer> {
        let shown = || self.shown.read().contains(&class).then_some(Answer::Shown);
        self.is_refuted.load(Relaxed).then_some(Answer::Refuted(None)).or_else(shown)
    }

    /// Probes if the question is open, ever more rarely while that settles nothing.
    fn ask(&self, class: u64, probe: impl FnOnce() -> Verdict) -> Answer {
        if let Some(answer) = self.answer(class) {
            return answer;
        }
        let Some(mut doubts) = self.doubts.try_lock() else { return Answer::Open(None) };
        *doubts += 1;
        if let Some(answer) = self.answer(class).or_else(|| (!doubts.is_power_of_two()).then_some(Answer::Open(None))) {
            return answer;
        }
        match contain_panic(|| Ok(probe())).unwrap_or_else(|error| Verdict::Unknown(error.message)) {
            Verdict::Independent => {
                self.shown.write().insert(class);
                *doubts = 0;
                Answer::Shown
            }
            Verdict::Dependent(cause) => {
                self.is_refuted.store(true, Relaxed);
                Answer::Refuted(Some(cause))
            }
            Verdict::Unknown(cause) => Answer::Open((*doubts == DOUBTS_BEFORE_NOTICE).then_some(cause)),
        }
    }
}

impl Independence {
    /// Whether filler rows are known to leave the others' answers as they are.
    pub(crate) fn allows_filler(&self, probe: RowProbe, work: &Work) -> bool {
        probe == RowProbe::Off || matches!(self.rows.answer(shape_class(work)), Some(Answer::Shown))
    }
}

/// Which inputs a request has, and which axes of their rows are longer than 1. An input that is left out, or an axis
/// of 1, can hide the mixing that other requests meet, so each class is probed.
fn shape_class(work: &Work) -> u64 {
    let flags = work.inputs.iter().flat_map(|input| {
        let axes = input.iter().flat_map(|tensor| tensor.shape().iter().skip(1));
        axes.map(|&size| size > 1).chain([input.is_some()])
    });
    flags.enumerate().fold(0, |class, (index, flag)| class ^ (u64::from(flag) << (index % CLASS_BITS)))
}

/// Whether these jobs may run as one batch. It probes the model on `instance` if that is not yet known.
pub(crate) fn may_share_batch(queue: &Queue, instance: &mut dyn Instance, jobs: &mut [Job]) -> bool {
    let (plan, state) = (&queue.plan, &queue.independence);
    // The scheduler of sequences forms its batches whatever is found here.
    if plan.is_stateful && !queue.merges() {
        return false;
    }
    if plan.row_probe != RowProbe::Off {
        let answer =
            state.rows.ask(shape_class(&jobs[0].work), || probe_with(jobs, |work| Probe { plan, instance }.rows(work)));
        if plan.row_probe == RowProbe::Warns {
            warn_of_mixing(queue, answer);
        } else if !obey(queue, answer, if plan.is_stateful { STATEFUL_FIX } else { STATELESS_FIX }) {
            return false;
        }
    }
    let lengths = || jobs.iter().map(|job| job.work.length(plan));
    let longest = lengths().max().flatten();
    if !plan.tries_batches || lengths().all(|length| length == longest) {
        return true;
    }
    let probe = |work: &Work| match work.length(plan) == longest {
        true => Probe { plan, instance }.padding(work),
        false => Verdict::Unknown("its longest requests failed".into()),
    };
    let position = lengths().position(|length| length == longest).unwrap_or(0);
    let class = shape_class(&jobs[position].work);
    obey(queue, state.padding.ask(class, || probe_with(&mut jobs[position..], probe)), PADDING_FIX)
}

fn probe_with(jobs: &mut [Job], probe: impl FnMut(&Work) -> Verdict) -> Verdict {
    let verdict = first_verdict(jobs, probe);
    // Some of its runs may then have been stopped.
    if jobs.iter().all(|job| job.is_filler || job.caller.call.is_cancelled()) {
        return Verdict::Unknown("the callers left during its test".into());
    }
    verdict
}

/// The first verdict that is not `Unknown`, or else the first.
fn first_verdict(jobs: &mut [Job], mut probe: impl FnMut(&Work) -> Verdict) -> Verdict {
    let mut doubt = None;
    for job in jobs.iter_mut().filter(|job| !job.is_filler).take(WITNESSES_PER_BATCH) {
        match job.work.keep_on_host().map_or_else(|error| Verdict::Unknown(error.message), |()| probe(&job.work)) {
            Verdict::Unknown(cause) => doubt = doubt.or(Some(cause)),
            verdict => return verdict,
        }
    }
    Verdict::Unknown(doubt.unwrap_or_default())
}

fn obey(queue: &Queue, answer: Answer, fix: &str) -> bool {
    match answer {
        Answer::Shown => return true,
        Answer::Refuted(Some(cause)) => stop_merging(queue, &cause, fix),
        Answer::Open(Some(cause)) => {
            let model = &queue.plan.name;
            let problem =
                format!("model '{model}' runs each request alone until batches are shown to be safe: {cause}");
            (queue.commons.log)(Level::Warning, &format!("{problem}; {fix}"));
        }
        Answer::Refuted(None) | Answer::Open(None) => {}
    }
    false
}

fn warn_of_mixing(queue: &Queue, answer: Answer) {
    if let Answer::Refuted(Some(cause)) = answer {
        let problem = format!("model '{}' is batched, as its `dynamic_batching` asks, but {cause}", queue.plan.name);
        let fix = "for answers that do not depend on other callers, remove `dynamic_batching`";
        (queue.commons.log)(Level::Warning, &format!("{problem}; {fix}"));
    }
}

pub(crate) fn stop_merging(queue: &Queue, cause: &str, fix: &str) {
    if queue.stop_merging() {
        let model = &queue.plan.name;
        (queue.commons.log)(Level::Warning, &format!("model '{model}' now runs each request alone: {cause}; {fix}"));
    }
}

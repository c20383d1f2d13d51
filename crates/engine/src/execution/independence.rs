//! Checks that a request's outputs do not depend on the other requests in its batch.
//!
//! Before requests first share a batch or are divided, and before padding is first added or removed, a [`probe`] runs
//! one of their rows in ways that are designed to reveal any influence. The [`safety_check`] then compares real
//! batches, at their real size, with the same requests run alone.

mod neighbours;
mod probe;
mod safety_check;
mod tolerance;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nereid_backend::LogSeverity;
use parking_lot::{Mutex, RwLock};

use self::neighbours::shortest_row;
use self::probe::{IndependenceProbe, IndependenceVerdict};
pub(crate) use self::safety_check::BatchSafetyCheck;
use crate::RowProbeMode;
use crate::execution::cancel_tokens::BatchCancelTokens;
use crate::execution::check_runner::ProbeAndCheckRunner;
use crate::request::job::{InferenceJob, ValidRequest};
use crate::scheduling::queue::ModelQueue;

/// How many requests of a batch a probe may start from. It needs one that the model accepts, so one bad request must
/// not decide for the whole batch.
const MAX_PROBED_REQUESTS: usize = 3;
/// After this many batches without a conclusive probe, a warning is logged.
const INCONCLUSIVE_BEFORE_WARNING: usize = 8;

/// How long an instance that could divide a request waits for another's probe. Running the request whole would take
/// longer, but the other instance may hang.
const PROBE_WAIT: Duration = Duration::from_secs(5);

/// The width of a [`shape_class`], which limits how many probes and stored results callers can cause.
const CLASS_BITS: usize = 16;

const STATELESS_FIX: &str = "to batch it all the same, write `dynamic_batching { }`";
const STATEFUL_FIX: &str = "to batch it all the same, set the parameter nereid.batching to \"on\"";
pub(crate) const BATCH_AXIS_FIX: &str = "if its first axis is not the batch, write `max_batch_size: 0`";
pub(crate) const PADDING_FIX: &str = "if it is quantized, other rows and padding change its scales; if not, check that it masks the values of nereid.pad, and the axes of nereid.trim";

/// What is known so far about whether batching changes a model's outputs.
#[derive(Default)]
pub(crate) struct BatchIndependenceState {
    pub(crate) safety_check: BatchSafetyCheck,
    rows: ProbeVerdictHistory,
    padding: ProbeVerdictHistory,
    unpadding: ProbeVerdictHistory,
}

/// The results so far of one kind of probe: that for rows, for adding padding or for removing it.
#[derive(Default)]
struct ProbeVerdictHistory {
    /// The [`shape_class`]es for which the probe found independence.
    independent_classes: RwLock<HashSet<u64>>,
    is_dependent: AtomicBool,
    /// The number of batches since the last conclusive probe. A running probe holds this lock.
    inconclusive: Mutex<usize>,
}

/// What is known about independence for one batch.
enum IndependenceStatus {
    Independent,
    /// Batching changes outputs. The cause is given only once, for the batch whose probe found it.
    Dependent(Option<String>),
    /// No probe has been conclusive. The cause is given only once, when a warning is due.
    Unknown(Option<String>),
}

impl ProbeVerdictHistory {
    fn known_status(&self, class: u64) -> Option<IndependenceStatus> {
        let independent_classes =
            || self.independent_classes.read().contains(&class).then_some(IndependenceStatus::Independent);
        self.is_dependent.load(Relaxed).then_some(IndependenceStatus::Dependent(None)).or_else(independent_classes)
    }

    /// Returns the status of a shape class, running `probe` if it is unknown. Inconclusive probes are repeated with
    /// exponential back-off. If a probe is already running, this waits up to `wait` for its result.
    fn status_or_probe(
        &self,
        class: u64,
        wait: Duration,
        probe: impl FnOnce() -> IndependenceVerdict,
    ) -> IndependenceStatus {
        if let Some(status) = self.known_status(class) {
            return status;
        }
        let Some(mut inconclusive) = self.inconclusive.try_lock_for(wait) else {
            return IndependenceStatus::Unknown(None);
        };
        if let Some(status) = self.known_status(class) {
            return status;
        }
        *inconclusive += 1;
        if !inconclusive.is_power_of_two() {
            return IndependenceStatus::Unknown(None);
        }
        match probe() {
            IndependenceVerdict::Independent => {
                self.independent_classes.write().insert(class);
                *inconclusive = 0;
                IndependenceStatus::Independent
            }
            IndependenceVerdict::Dependent(cause) => {
                self.is_dependent.store(true, Relaxed);
                IndependenceStatus::Dependent(Some(cause))
            }
            IndependenceVerdict::Unknown(cause) => {
                IndependenceStatus::Unknown((*inconclusive == INCONCLUSIVE_BEFORE_WARNING).then_some(cause))
            }
        }
    }
}

impl BatchIndependenceState {
    /// Whether filler rows are known not to change the outputs of real rows.
    pub(crate) fn allows_filler(&self, probe: RowProbeMode, request: &ValidRequest) -> bool {
        probe == RowProbeMode::Off
            || matches!(self.rows.known_status(shape_class(request)), Some(IndependenceStatus::Independent))
    }
}

/// Classifies a request by which inputs it has, and which axes of their rows are longer than 1. A missing input or an
/// axis of 1 can hide mixing between rows that other requests would meet, so each class is probed.
fn shape_class(request: &ValidRequest) -> u64 {
    let flags = request.inputs.iter().flat_map(|input| {
        let axes = input.iter().flat_map(|tensor| tensor.shape().iter().skip(1));
        axes.map(|&size| size > 1).chain([input.is_some()])
    });
    flags.enumerate().fold(0, |class, (index, flag)| class ^ (u64::from(flag) << (index % CLASS_BITS)))
}

/// Whether these jobs may run as one batch. It probes the model if that is not yet known, which leaves `jobs` empty if
/// the instance hangs: see [`ProbeAndCheckRunner::run`].
pub(crate) fn may_share_batch(runner: &mut ProbeAndCheckRunner, jobs: &mut Vec<InferenceJob>) -> bool {
    let queue = runner.queue;
    let plan = &queue.plan;
    let state = &queue.independence;
    // The sequence batcher keeps forming batches after merging is turned off, so they are taken apart here.
    if plan.is_stateful && !queue.merges() {
        return false;
    }
    if plan.row_probe != RowProbeMode::Off {
        let status = state.rows.status_or_probe(shape_class(&jobs[0].request), Duration::ZERO, || {
            probe_with(runner, jobs, 0, |probe, request| probe.rows(request))
        });
        if !act_on_row_status(queue, status) && plan.row_probe == RowProbeMode::Decides {
            return false;
        }
    }
    let lengths = || jobs.iter().map(|job| job.request.length(plan));
    let longest = lengths().max().flatten();
    if !plan.tries_batches || lengths().all(|length| length == longest) {
        return true;
    }
    let probe_padding = |probe: IndependenceProbe, request: &ValidRequest| match request.length(plan) == longest {
        true => probe.padding(request),
        false => IndependenceVerdict::Unknown("its longest requests failed".into()),
    };
    let position = lengths().position(|length| length == longest).unwrap_or(0);
    let class = shape_class(&jobs[position].request);
    let status =
        state.padding.status_or_probe(class, Duration::ZERO, || probe_with(runner, jobs, position, probe_padding));
    allows_batching(queue, status, PADDING_FIX)
}

/// Whether the rows of `jobs[position]` may run apart. It probes as [`may_share_batch`] does.
pub(crate) fn may_divide_rows(runner: &mut ProbeAndCheckRunner, jobs: &mut Vec<InferenceJob>, position: usize) -> bool {
    let queue = runner.queue;
    let class = shape_class(&jobs[position].request);
    // The probe runs its row many times, so it gets the cheapest that is of the request's class.
    let may_unpad = matches!(queue.independence.unpadding.known_status(class), Some(IndependenceStatus::Independent));
    let probe_rows = |probe: IndependenceProbe, request: &ValidRequest| {
        let shortest = shortest_row(&queue.plan, request).map(|(_, unpadded)| unpadded);
        probe.rows(shortest.as_ref().filter(|row| may_unpad && shape_class(row) == class).unwrap_or(request))
    };
    let probe = || probe_with(runner, jobs, position, probe_rows);
    queue.merges() && act_on_row_status(queue, queue.independence.rows.status_or_probe(class, PROBE_WAIT, probe))
}

/// Whether `jobs[position]` may run without the padding that it came with. It probes as [`may_share_batch`] does.
pub(crate) fn may_remove_padding(
    runner: &mut ProbeAndCheckRunner,
    jobs: &mut Vec<InferenceJob>,
    position: usize,
) -> bool {
    let queue = runner.queue;
    let class = shape_class(&jobs[position].request);
    let probe = || probe_with(runner, jobs, position, |probe, request| probe.unpadding(request));
    let status = queue.independence.unpadding.status_or_probe(class, PROBE_WAIT, probe);
    if let IndependenceStatus::Dependent(Some(cause)) = &status {
        (queue.shared.log)(
            LogSeverity::Info,
            &format!("model '{}' runs texts with their padding: {cause}", queue.plan.name),
        );
    }
    matches!(status, IndependenceStatus::Independent)
}

/// Warns or turns merging off, as the status of a model's rows calls for. Returns whether they are independent.
fn act_on_row_status(queue: &ModelQueue, status: IndependenceStatus) -> bool {
    let is_independent = matches!(status, IndependenceStatus::Independent);
    if queue.plan.row_probe == RowProbeMode::Warns {
        warn_of_mixing(queue, status);
    } else {
        allows_batching(queue, status, if queue.plan.is_stateful { STATEFUL_FIX } else { STATELESS_FIX });
    }
    is_independent
}

/// Runs a probe that starts from the requests of `jobs[first..]`.
fn probe_with(
    runner: &mut ProbeAndCheckRunner,
    jobs: &mut Vec<InferenceJob>,
    first: usize,
    probe: impl Fn(IndependenceProbe, &ValidRequest) -> IndependenceVerdict,
) -> IndependenceVerdict {
    let plan = &*runner.queue.plan;
    let verdict = runner.run(jobs, |run_batch, copies| {
        let callers = BatchCancelTokens::of(plan, copies);
        let mut run_stoppable = |batch| {
            callers.attach(&batch);
            run_batch(batch)
        };
        let candidates = &mut copies[first..];
        let verdict = first_verdict(candidates, |request| {
            probe(IndependenceProbe { plan, run_batch: &mut run_stoppable }, request)
        });
        // If every caller cancelled, some of the probe's runs may have been stopped, so its verdict cannot be trusted.
        if candidates.iter().all(|job| job.is_filler || job.caller.cancel_token.is_cancelled()) {
            return Ok(IndependenceVerdict::Unknown("the callers left during its test".into()));
        }
        Ok(verdict)
    });
    verdict.unwrap_or_else(|error| IndependenceVerdict::Unknown(error.to_string()))
}

/// Probes with the batch's first few requests. Returns the first conclusive verdict, or else the first `Unknown`.
fn first_verdict(
    jobs: &mut [InferenceJob],
    mut probe: impl FnMut(&ValidRequest) -> IndependenceVerdict,
) -> IndependenceVerdict {
    let mut first_cause = None;
    for job in jobs.iter_mut().filter(|job| !job.is_filler).take(MAX_PROBED_REQUESTS) {
        match job
            .request
            .keep_on_host()
            .map_or_else(|error| IndependenceVerdict::Unknown(error.to_string()), |()| probe(&job.request))
        {
            IndependenceVerdict::Unknown(cause) => first_cause = first_cause.or(Some(cause)),
            verdict => return verdict,
        }
    }
    IndependenceVerdict::Unknown(first_cause.unwrap_or_default())
}

/// Returns whether the status allows batching. It turns merging off or logs a warning where the status calls for that.
fn allows_batching(queue: &ModelQueue, status: IndependenceStatus, fix: &str) -> bool {
    match status {
        IndependenceStatus::Independent => return true,
        IndependenceStatus::Dependent(Some(cause)) => stop_merging(queue, &cause, fix),
        IndependenceStatus::Unknown(Some(cause)) => {
            let model = &queue.plan.name;
            let problem =
                format!("model '{model}' runs each request alone until batches are shown to be safe: {cause}");
            (queue.shared.log)(LogSeverity::Warning, &format!("{problem}; {fix}"));
        }
        IndependenceStatus::Dependent(None) | IndependenceStatus::Unknown(None) => {}
    }
    false
}

fn warn_of_mixing(queue: &ModelQueue, status: IndependenceStatus) {
    if let IndependenceStatus::Dependent(Some(cause)) = status {
        let problem = format!("model '{}' is batched, as its `dynamic_batching` asks, but {cause}", queue.plan.name);
        let fix = "for answers that do not depend on other callers, remove `dynamic_batching`";
        (queue.shared.log)(LogSeverity::Warning, &format!("{problem}; {fix}"));
    }
}

pub(crate) fn stop_merging(queue: &ModelQueue, cause: &str, fix: &str) {
    if queue.stop_merging() {
        let model = &queue.plan.name;
        (queue.shared.log)(
            LogSeverity::Warning,
            &format!("model '{model}' now runs each request alone: {cause}; {fix}"),
        );
    }
}

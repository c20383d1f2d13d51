//! Start-time fair queueing, so that short requests pass a long one and cannot starve it.
//!
//! Virtual time is the work that each caller would have had by now if all took equal turns. A request is tagged with
//! the virtual time at which it should start, and the lowest tag runs first. A short request is tagged with the
//! present, so short ones keep their order of arrival. The parts of a long one are spread over its work.

/// How many long requests take turns with each other. Further ones wait, since each that has begun holds the outputs of
/// its finished parts, and sharing among more only makes them all late.
const MAX_INTERLEAVED: usize = 16;

/// The virtual time of one unit of work, which leaves room to divide it among many callers.
const TICKS_PER_UNIT: u64 = 1024;

/// The virtual time of one queue.
#[derive(Default)]
pub(crate) struct FairQueueVirtualClock {
    now: u64,
    /// The tag of the request that led the latest batch.
    latest_start: u64,
    /// When each of the long requests that may take turns will have finished.
    finish_tags: [u64; MAX_INTERLEAVED],
}

impl FairQueueVirtualClock {
    pub(crate) fn tag_short(&self) -> u64 {
        self.now
    }

    pub(crate) fn tag_long(&mut self, work: usize) -> u64 {
        let finish = self.finish_tags.iter_mut().min().expect("the array is not empty");
        let start = self.now.max(*finish);
        *finish = start.saturating_add(ticks(work));
        start
    }

    /// Takes back `work` of a long request that will not run, so that later ones do not wait for it.
    pub(crate) fn refund(&mut self, work: usize) {
        let finish = self.finish_tags.iter_mut().max().expect("the array is not empty");
        *finish = finish.saturating_sub(ticks(work));
    }

    /// The tag for a part of the request that has just been taken, after `work_before` in its earlier parts.
    pub(crate) fn tag_part(&self, work_before: usize) -> u64 {
        self.latest_start.saturating_add(ticks(work_before))
    }

    /// Records the tag of the request that leads a batch.
    pub(crate) fn start(&mut self, tag: u64) {
        self.latest_start = tag;
        self.now = self.now.max(tag);
    }

    /// Records `work` done for short requests, of which there were `callers`. Their tags alone would never advance the
    /// time.
    pub(crate) fn charge(&mut self, work: usize, callers: usize) {
        self.now = self.now.saturating_add(ticks(work).div_ceil(callers.max(1) as u64));
    }
}

fn ticks(work: usize) -> u64 {
    (work as u64).saturating_mul(TICKS_PER_UNIT)
}

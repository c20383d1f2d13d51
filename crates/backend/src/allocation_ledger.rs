//! Attributes memory blocks to runs, for runtimes that allocate on many threads.
//!
//! A block allocated by the thread that called a run counts against that run. One allocated by a pool thread is shared
//! by all runs in progress, until the last of them ends. A block that outlives its runs is a weight, a cache or an
//! output, and no longer counts.

use std::collections::BTreeMap;

use crate::run_memory::{MemoryReservation, SMALL_RUN_BYTES};

/// A run or a model load that is in progress.
#[derive(Clone, Copy)]
pub(crate) struct RunOrLoadScope {
    pub(crate) thread: usize,
    /// The limit on the memory of all runs. With `None`, as for a load, allocations on `thread` are not counted.
    pub(crate) limit: Option<usize>,
    /// An allowance on top of the limit for weights, whose allocations look like those of a run.
    pub(crate) weight_bytes: usize,
}

/// What an ended run was refused, and what it left allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RefusedAndRetainedBytes {
    /// If one of this run's allocations was refused, the bytes that the run would have held with it.
    pub refused: Option<usize>,
    /// The same for a pool thread's allocation, when other runs were in progress and it may have been one of theirs.
    pub(crate) maybe_refused: Option<usize>,
    /// The bytes that the run may have allocated and that are not yet freed.
    pub retained: usize,
}

struct ScopeUsageEntry {
    id: u64,
    work: RunOrLoadScope,
    used: usize,
    usage: RefusedAndRetainedBytes,
}

struct TrackedAllocation {
    bytes: usize,
    /// The activity whose own thread allocated the block. `None` for a pool thread.
    owner: Option<u64>,
    /// The id of the newest activity when the block was allocated.
    latest: u64,
}

/// The memory blocks that count against the limit, and the runs that they belong to.
pub(crate) struct RunMemoryLedger {
    /// The activities in progress, oldest first.
    entries: Vec<ScopeUsageEntry>,
    latest: u64,
    /// The counted blocks, by address.
    blocks: BTreeMap<usize, TrackedAllocation>,
    /// The total size of the blocks that pool threads allocated, which belong to no single run.
    shared_bytes: usize,
    reservation: MemoryReservation,
}

impl RunMemoryLedger {
    pub(crate) const fn new() -> Self {
        Self {
            entries: Vec::new(),
            latest: 0,
            blocks: BTreeMap::new(),
            shared_bytes: 0,
            reservation: MemoryReservation::EMPTY,
        }
    }

    pub(crate) fn begin(&mut self, work: RunOrLoadScope) -> u64 {
        self.latest += 1;
        self.entries.push(ScopeUsageEntry {
            id: self.latest,
            work,
            used: 0,
            usage: RefusedAndRetainedBytes::default(),
        });
        self.latest
    }

    pub(crate) fn end(&mut self, id: u64) -> RefusedAndRetainedBytes {
        let Some(at) = self.entries.iter().position(|entry| entry.id == id) else {
            return RefusedAndRetainedBytes::default();
        };
        let ended = self.entries.remove(at);
        let oldest_run = self.runs().next().map_or(u64::MAX, |run| run.id);
        let mut retained = ended.used;
        self.blocks.retain(|_, block| {
            if let Some(owner) = block.owner {
                return owner != id;
            }
            let may_be_own = block.latest >= id;
            retained += if may_be_own { block.bytes } else { 0 };
            let counts = block.latest >= oldest_run && !(may_be_own && ended.work.weight_bytes > 0);
            self.shared_bytes -= if counts { 0 } else { block.bytes };
            counts
        });
        self.reserve(0, usize::MAX);
        RefusedAndRetainedBytes { retained, ..ended.usage }
    }

    /// Counts a new block that `thread` has not yet written to. Returns false if it would exceed the limit.
    pub(crate) fn admit(&mut self, thread: usize, address: usize, bytes: usize) -> bool {
        // A library that is not watched may have freed the last block there.
        self.release(address);
        let own = self.entries.iter().position(|entry| entry.work.thread == thread);
        let run_count = self.runs().count();
        let limit = match own.map(|at| &self.entries[at]) {
            Some(ScopeUsageEntry { work: RunOrLoadScope { limit: Some(_), .. }, used, .. })
                if used.saturating_add(bytes) <= SMALL_RUN_BYTES =>
            {
                Some(usize::MAX)
            }
            Some(entry) => entry.work.limit,
            None => {
                let headroom = if bytes <= SMALL_RUN_BYTES { run_count * SMALL_RUN_BYTES } else { 0 };
                self.runs().filter_map(|run| run.work.limit).max().map(|limit| limit.saturating_add(headroom))
            }
        };
        let Some(limit) = limit else { return true };
        if !self.reserve(bytes, limit) {
            self.note_failure(thread, bytes);
            return false;
        }
        *own.map_or(&mut self.shared_bytes, |at| &mut self.entries[at].used) += bytes;
        self.blocks.insert(
            address,
            TrackedAllocation { bytes, owner: own.map(|at| self.entries[at].id), latest: self.latest },
        );
        true
    }

    /// Records a failed allocation on each run that `thread` may be working for.
    pub(crate) fn note_failure(&mut self, thread: usize, bytes: usize) {
        let is_pool = self.entries.iter().all(|entry| entry.work.thread != thread);
        let is_alone = self.entries.len() == 1;
        let shared = if is_alone { self.shared_bytes } else { 0 };
        for entry in self.entries.iter_mut().filter(|entry| is_pool || entry.work.thread == thread) {
            let needed = bytes.saturating_add(entry.used + shared);
            if is_pool && !is_alone {
                // The smallest, so that a run that would fit alone is never told that it is too large.
                entry.usage.maybe_refused = Some(entry.usage.maybe_refused.map_or(needed, |other| other.min(needed)));
            } else {
                entry.usage.refused = Some(needed);
            }
        }
    }

    pub(crate) fn release(&mut self, address: usize) {
        let Some(block) = self.blocks.remove(&address) else { return };
        let owner = self.entries.iter_mut().find(|entry| Some(entry.id) == block.owner);
        *owner.map_or(&mut self.shared_bytes, |entry| &mut entry.used) -= block.bytes;
        self.reserve(0, usize::MAX);
    }

    fn runs(&self) -> impl Iterator<Item = &ScopeUsageEntry> {
        self.entries.iter().filter(|entry| entry.work.limit.is_some())
    }

    /// Resizes the reservation to cover the counted blocks and `more` bytes. Returns false if that exceeds `limit`.
    fn reserve(&mut self, more: usize, limit: usize) -> bool {
        let used: usize = self.entries.iter().map(|entry| entry.used).sum();
        let weights: usize = self.entries.iter().map(|entry| entry.work.weight_bytes).sum();
        self.reservation.resize((used + self.shared_bytes).saturating_add(more).saturating_sub(weights), limit)
    }
}

#[cfg(test)]
mod tests {
    use nereid_status::{Error, ErrorCode};
    use parking_lot::Mutex;

    use super::*;
    use crate::ThreadMemoryAccount;

    const MIB: usize = 1 << 20;
    const LIMIT: usize = 100 * MIB;
    const POOL: usize = 99;

    /// Runs the tests one at a time, since all ledgers reserve from one global total.
    static SERIAL: Mutex<()> = Mutex::new(());

    fn run(thread: usize) -> RunOrLoadScope {
        RunOrLoadScope { thread, limit: Some(LIMIT), weight_bytes: 0 }
    }

    #[test]
    fn runs_share_the_limit_with_each_other_and_with_other_runtimes() {
        let _serial = SERIAL.lock();
        let mut ledger = RunMemoryLedger::new();
        let first = ledger.begin(run(1));
        let second = ledger.begin(run(2));
        assert!(ledger.admit(1, 10, LIMIT));
        assert!(!ledger.admit(2, 20, 10 * MIB));
        let other = || ThreadMemoryAccount::charge(10 * MIB).then_some(()).ok_or_else(|| Error::internal("no memory"));
        assert_eq!(ThreadMemoryAccount::bounded(LIMIT, other).map_err(|error| error.code), Err(ErrorCode::Unavailable));
        assert!(ledger.admit(2, 20, MIB) && ledger.admit(POOL, 30, MIB), "a small run is not refused");
        ledger.release(10);
        assert!(ThreadMemoryAccount::bounded(LIMIT, other).is_ok());
        assert_eq!(ledger.end(first), RefusedAndRetainedBytes { refused: None, maybe_refused: None, retained: MIB });
        assert_eq!(
            ledger.end(second),
            RefusedAndRetainedBytes { refused: Some(10 * MIB), maybe_refused: None, retained: 2 * MIB }
        );
    }

    #[test]
    fn a_pools_blocks_count_until_the_runs_that_saw_them_end() {
        let _serial = SERIAL.lock();
        let mut ledger = RunMemoryLedger::new();
        assert!(ledger.admit(POOL, 10, 2 * LIMIT), "nothing runs");
        let first = ledger.begin(run(1));
        assert!(ledger.admit(POOL, 20, 60 * MIB));
        assert!(!ledger.admit(POOL, 30, 60 * MIB));
        let second = ledger.begin(run(2));
        assert_eq!(
            ledger.end(first),
            RefusedAndRetainedBytes { refused: Some(120 * MIB), maybe_refused: None, retained: 60 * MIB }
        );
        assert!(ledger.admit(POOL, 30, LIMIT));
        assert_eq!(ledger.end(second).refused, None);
    }

    #[test]
    fn a_pools_refusal_is_certain_for_no_run_while_several_are_in_progress() {
        let _serial = SERIAL.lock();
        let mut ledger = RunMemoryLedger::new();
        let runs = [ledger.begin(run(1)), ledger.begin(run(2))];
        assert!(ledger.admit(POOL, 10, 60 * MIB));
        assert!(!ledger.admit(POOL, 20, 50 * MIB) && !ledger.admit(POOL, 30, 9 * LIMIT));
        for usage in runs.map(|id| ledger.end(id)) {
            assert_eq!((usage.refused, usage.maybe_refused), (None, Some(50 * MIB)));
        }
    }

    #[test]
    fn weights_that_load_during_a_run_take_none_of_its_room() {
        let _serial = SERIAL.lock();
        let mut ledger = RunMemoryLedger::new();
        let running = ledger.begin(run(1));
        let load = ledger.begin(RunOrLoadScope { thread: 2, limit: None, weight_bytes: 3 * LIMIT });
        assert!(ledger.admit(2, 10, 9 * LIMIT) && ledger.admit(POOL, 20, 3 * LIMIT));
        assert!(!ledger.admit(POOL, 30, 2 * LIMIT), "the run is still bounded");
        ledger.end(load);
        assert!(ledger.admit(1, 30, LIMIT));
        ledger.end(running);
    }
}

//! The memory limit for runtimes that allocate on many threads, and report each block that they allocate.

use std::ffi::c_void;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nereid_status::Result;
use parking_lot::Mutex;

use crate::allocation_ledger::{RefusedAndRetainedBytes, RunMemoryLedger, RunOrLoadScope};
use crate::current_thread;
use crate::run_memory::{own_share, refusal};

/// A smaller block is not counted, so that the many small ones take no lock.
const MIN_BLOCK_BYTES: usize = 16 << 10;
/// A runtime may hold the weights as they were saved, and as its kernels want them.
const COPIES_OF_WEIGHTS: usize = 2;
/// A SavedModel's weights are in a folder beside its graph.
const FOLDER_DEPTH: usize = 2;
/// The runtimes' errors for a failed allocation have one of these. oneDNN says that it "could not create a primitive".
const MEMORY_ERROR_WORDS: [&str; 3] = ["alloc", "memory", "primitive"];

static LEDGER: Mutex<RunMemoryLedger> = Mutex::new(RunMemoryLedger::new());
static FAILURES: AtomicUsize = AtomicUsize::new(0);

/// Counts a new block, and returns whether it may be used. Pass null for an allocation that failed, which returns
/// false.
pub extern "C" fn admit_block(block: *mut c_void, bytes: usize) -> bool {
    let is_admitted = match block.is_null() {
        true => {
            LEDGER.lock().note_failure(current_thread(), bytes);
            false
        }
        false => bytes < MIN_BLOCK_BYTES || LEDGER.lock().admit(current_thread(), block.addr(), bytes),
    };
    if !is_admitted {
        FAILURES.fetch_add(1, Relaxed);
    }
    is_admitted
}

/// How many allocations have failed or been refused since the process started.
pub fn allocation_failures() -> usize {
    FAILURES.load(Relaxed)
}

/// Stops counting a block. Call it before the block is freed, with at least the size that it was admitted with.
pub extern "C" fn release_block(block: *mut c_void, bytes: usize) {
    if bytes >= MIN_BLOCK_BYTES {
        LEDGER.lock().release(block.addr());
    }
}

/// The memory limit on the runs of one instance, in a runtime that calls [`admit_block`].
pub struct RunMemoryLimit {
    limit: usize,
    weight_bytes: usize,
    /// Whether a run has succeeded. Until one has, the runtime may still be preparing its weights.
    has_succeeded: AtomicBool,
}

impl Clone for RunMemoryLimit {
    fn clone(&self) -> Self {
        Self { has_succeeded: false.into(), ..*self }
    }
}

impl RunMemoryLimit {
    /// `limit` is in bytes, for all runs together. `file` is the model file, whose folder's size estimates the weights.
    pub fn new(limit: usize, file: &Path) -> Self {
        let saved = file.parent().map_or(0, |folder| size_on_disk(folder, FOLDER_DEPTH));
        Self { limit: own_share(limit), weight_bytes: COPIES_OF_WEIGHTS * saved, has_succeeded: false.into() }
    }

    pub fn bytes(&self) -> usize {
        self.limit
    }

    /// Calls one step of loading `instances` instances. What it allocates does not count against the limit.
    pub fn load<T>(&self, instances: usize, step: impl FnOnce() -> T) -> T {
        during(None, instances * self.weight_bytes, step).0
    }

    /// Calls `run`, which fails if its memory and that of the other runs would pass the limit.
    pub fn run<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        self.run_measured(run).0
    }

    /// As [`RunMemoryLimit::run`], and also returns the run's memory use.
    pub fn run_measured<T>(&self, run: impl FnOnce() -> Result<T>) -> (Result<T>, RefusedAndRetainedBytes) {
        let weight_bytes = if self.has_succeeded.load(Relaxed) { 0 } else { self.weight_bytes };
        let (outcome, usage) = settle_refusal(during(Some(self.limit), weight_bytes, run));
        self.has_succeeded.fetch_or(outcome.is_ok(), Relaxed);
        (outcome.map_err(|error| usage.refused.map_or(error, |bytes| refusal(bytes, self.limit))), usage)
    }

    /// As [`RunMemoryLimit::run_measured`], for a run that cannot survive a refused allocation. Only pool threads are
    /// refused.
    pub fn run_unbounded<T>(&self, run: impl FnOnce() -> Result<T>) -> (Result<T>, RefusedAndRetainedBytes) {
        settle_refusal(during(None, 0, run))
    }
}

/// Takes a refusal that may have been another run's for this one's only if its error is about memory.
fn settle_refusal<T>(
    (outcome, mut usage): (Result<T>, RefusedAndRetainedBytes),
) -> (Result<T>, RefusedAndRetainedBytes) {
    if let Err(error) = &outcome
        && MEMORY_ERROR_WORDS.iter().any(|word| error.message.contains(word))
    {
        usage.refused = usage.refused.or(usage.maybe_refused);
    }
    (outcome, usage)
}

fn during<T>(limit: Option<usize>, weight_bytes: usize, work: impl FnOnce() -> T) -> (T, RefusedAndRetainedBytes) {
    /// Removes the activity from the ledger when dropped, so also after a panic.
    struct LedgerEntryGuard<'a>(u64, &'a mut RefusedAndRetainedBytes);
    impl Drop for LedgerEntryGuard<'_> {
        fn drop(&mut self) {
            *self.1 = LEDGER.lock().end(self.0);
        }
    }
    let mut usage = RefusedAndRetainedBytes::default();
    let id = LEDGER.lock().begin(RunOrLoadScope { thread: current_thread(), limit, weight_bytes });
    let guard = LedgerEntryGuard(id, &mut usage);
    let outcome = work();
    drop(guard);
    (outcome, usage)
}

fn size_on_disk(path: &Path, depth: usize) -> usize {
    match fs::read_dir(path) {
        Ok(_) if depth == 0 => 0,
        Ok(entries) => entries.flatten().map(|entry| size_on_disk(&entry.path(), depth - 1)).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len() as usize),
    }
}

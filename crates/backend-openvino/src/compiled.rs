//! A compiled model that its instances share, and the memory of their runs.
//!
//! OpenVINO keeps the largest buffer that each tensor ever needed, so we release the buffers after a peak. A run that
//! fails or is cancelled on the CPU can leave its graph with a mix of two runs' shapes, which later runs would trust.
//! So the model is then compiled again. Instances share that graph, and OpenVINO hands it to the next run before the
//! failed one has returned to us. So a run's result is trusted only once the runs beside it have ended without failing.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nereid_backend::{OwnedHandle, RunMemoryLimit, allocation_failures, watch_allocations};
use nereid_status::{Error, Result};
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::model::UncompiledModel;
use crate::runtime::LoadedRuntime;
use crate::{Options, ffi};

/// A busy model keeps buffers of up to the memory limit divided by this, so that ordinary runs find them ready.
const KEPT_LIMIT_DIVISOR: usize = 8;
/// The bytes of buffers that an idle model may keep.
const IDLE_KEPT_BYTES: usize = 16 << 20;
/// How long one instance waits for another's run to end, in order to release buffers.
const WAIT_FOR_RUN: Duration = Duration::from_millis(500);

static MODELS: Mutex<Vec<Weak<RecompilableModel>>> = Mutex::new(Vec::new());

/// A compiled model and its instances' infer requests. It is compiled again if a failed run damages it.
pub(crate) struct RecompilableModel {
    runtime: &'static LoadedRuntime,
    source: UncompiledModel,
    options: Options,
    /// Whether the infer requests hold sequence state. If so, runs have no memory limit: a refused allocation damages
    /// the graph, and compiling again would lose the state.
    holds_state: bool,
    current: Mutex<Arc<ModelCompilation>>,
    /// Each instance's infer request, locked while it runs.
    slots: Vec<Mutex<Option<InferRequestWithCompilation>>>,
    /// Runs share this. A repeated run takes it alone, so that no other can damage the graph under it again.
    graph_access: RwLock<()>,
    /// The bytes that runs have left allocated since buffers were last released.
    grown_bytes: AtomicUsize,
    /// The value of `allocation_failures()` at the last check for damage to the graph.
    checked_failures: AtomicUsize,
}

/// One compilation of the model. It is replaced if a failed run damages it.
struct ModelCompilation {
    raw: OwnedHandle<ffi::OpaqueCompiledModel>,
    run_limit: RunMemoryLimit,
    /// How many runs have failed in a way that can damage the graph.
    damaging_runs: AtomicUsize,
}

struct InferRequestWithCompilation {
    /// OpenVINO's infer request, which holds the output buffers.
    request: OwnedHandle<ffi::OpaqueInferRequest>,
    compilation: Arc<ModelCompilation>,
}

struct RunResultWithTrust<T> {
    outcome: Result<T>,
    /// False if another run may have damaged the graph before this one used it.
    is_trusted: bool,
}

/// Frees the oversized buffers of every model that is not running.
pub fn release_idle_buffers() {
    let models: Vec<_> = MODELS.lock().iter().filter_map(Weak::upgrade).collect();
    models.iter().for_each(|model| model.release_above(IDLE_KEPT_BYTES, Duration::ZERO));
}

impl ModelCompilation {
    fn new(source: &UncompiledModel, options: &Options, run_limit: RunMemoryLimit) -> Result<Arc<Self>> {
        let raw = source.compile(&options.device, &options.properties)?;
        // A device's plugin is loaded by its first model.
        watch_allocations(&["libopenvino.", "libopenvino_intel_cpu_plugin."])?;
        Ok(Arc::new(Self { raw, run_limit, damaging_runs: 0.into() }))
    }

    fn is_damaged(&self) -> bool {
        self.damaging_runs.load(SeqCst) > 0
    }
}

impl RecompilableModel {
    pub(crate) fn new(
        runtime: &'static LoadedRuntime,
        source: UncompiledModel,
        options: &Options,
        run_limit: RunMemoryLimit,
        instances: usize,
        holds_state: bool,
    ) -> Result<Arc<Self>> {
        let mut model = Self {
            current: Mutex::new(ModelCompilation::new(&source, options, run_limit)?),
            runtime,
            source,
            options: options.clone(),
            holds_state,
            slots: Vec::new(),
            graph_access: RwLock::default(),
            grown_bytes: 0.into(),
            checked_failures: allocation_failures().into(),
        };
        model.slots = (0..instances).map(|_| model.new_slot().map(Some).map(Mutex::new)).collect::<Result<_>>()?;
        let model = Arc::new(model);
        let mut models = MODELS.lock();
        models.retain(|other| other.strong_count() > 0);
        models.push(Arc::downgrade(&model));
        Ok(model)
    }

    pub(crate) fn property(&self, key: &CStr) -> Option<String> {
        let api = &self.runtime.api;
        let current = self.current.lock();
        // SAFETY: the compiled model is alive.
        unsafe { api.text(|value| (api.ov_compiled_model_get_property)(current.raw.raw(), key.as_ptr(), value)) }
    }

    /// Calls `set_inputs`, and then `infer` under the memory limit. They get the instance's infer request, or a new one
    /// if `resets` is set, and are called again if another run has damaged the graph meanwhile.
    pub(crate) fn run<T>(
        &self,
        instance: usize,
        resets: bool,
        set_inputs: impl Fn(*mut ffi::OpaqueInferRequest) -> Result<()>,
        infer: impl Fn(*mut ffi::OpaqueInferRequest) -> Result<T>,
    ) -> Result<T> {
        let shared = self.graph_access.read();
        let first = self.attempt(instance, resets, &set_inputs, &infer)?;
        drop(shared);
        if first.is_trusted {
            return first.outcome;
        }
        let _alone = self.graph_access.write();
        self.attempt(instance, resets, &set_inputs, &infer)?.outcome
    }

    fn attempt<T>(
        &self,
        instance: usize,
        resets: bool,
        set_inputs: impl Fn(*mut ffi::OpaqueInferRequest) -> Result<()>,
        infer: impl Fn(*mut ffi::OpaqueInferRequest) -> Result<T>,
    ) -> Result<RunResultWithTrust<T>> {
        let mut locked = self.slots[instance].lock();
        let kept = locked.take().filter(|slot| !resets && !slot.compilation.is_damaged());
        let slot = locked.insert(kept.map_or_else(|| self.new_slot(), Ok)?);
        let compilation = Arc::clone(&slot.compilation);
        set_inputs(slot.request.raw())?;
        let (outcome, usage) = if self.holds_state {
            compilation.run_limit.run_unbounded(|| infer(slot.request.raw()))
        } else {
            compilation.run_limit.run_measured(|| infer(slot.request.raw()))
        };
        let damages = outcome.is_err() && (usage.refused.is_some() || self.is_damaged_by_any_failure());
        compilation.damaging_runs.fetch_add(damages.into(), SeqCst);
        // A fair unlock lets in the runs that wait for this one, before this instance can start another.
        MutexGuard::unlock_fair(locked);
        self.grown_bytes.fetch_add(usage.retained, SeqCst);
        self.release_above(compilation.run_limit.bytes() / KEPT_LIMIT_DIVISOR, WAIT_FOR_RUN);
        self.wait_for_damage_reports();
        // A failure is not trusted beside another either, since it may only be the result of the other's damage.
        Ok(RunResultWithTrust { outcome, is_trusted: compilation.damaging_runs.load(SeqCst) == usize::from(damages) })
    }

    fn is_on_cpu(&self) -> bool {
        self.options.device == "CPU"
    }

    /// If false, only a failed allocation counts as damage.
    fn is_damaged_by_any_failure(&self) -> bool {
        self.is_on_cpu() && !self.holds_state
    }

    /// Waits for the runs in progress, if one of them may have damaged the graph and not have reported it yet.
    fn wait_for_damage_reports(&self) {
        let failures = allocation_failures();
        if self.is_damaged_by_any_failure() || self.checked_failures.load(SeqCst) != failures {
            wait_for_holders(&self.slots);
            self.checked_failures.store(failures, SeqCst);
        }
    }

    fn new_slot(&self) -> Result<InferRequestWithCompilation> {
        let mut current = self.current.lock();
        if current.is_damaged() {
            if self.holds_state {
                return Err(Error::internal(
                    "a run had no memory, and the sequences' state is lost; load the model again",
                ));
            }
            self.slots.iter().filter_map(Mutex::try_lock).for_each(|mut idle| *idle = None);
            let compile = || ModelCompilation::new(&self.source, &self.options, current.run_limit.clone());
            *current = current.run_limit.load(self.slots.len(), compile)?;
        }
        let compilation = Arc::clone(&current);
        drop(current);
        let api = &self.runtime.api;
        let create = |made| {
            // SAFETY: the compiled model is alive.
            unsafe { (api.ov_compiled_model_create_infer_request)(compilation.raw.raw(), made) }
        };
        // SAFETY: `ov_infer_request_free` frees what `create` makes.
        let request = compilation.run_limit.load(0, || unsafe { api.create(api.ov_infer_request_free, create) })?;
        Ok(InferRequestWithCompilation { request, compilation })
    }

    /// Frees the model's buffers if they have grown by more than `kept` bytes. Does nothing if a run outlasts `wait`.
    fn release_above(&self, kept: usize, wait: Duration) {
        if self.holds_state || self.grown_bytes.load(SeqCst) <= kept {
            return;
        }
        let slots: Option<Vec<_>> = self.slots.iter().map(|slot| slot.try_lock_for(wait)).collect();
        let Some(mut slots) = slots else { return };
        slots.iter_mut().for_each(|slot| **slot = None);
        // Only the CPU plugin is asked, since other devices' plugins may throw.
        if self.is_on_cpu() {
            // SAFETY: every slot is locked, so no request runs.
            unsafe { self.runtime.release_memory(&self.current.lock().raw) };
        }
        self.grown_bytes.store(0, SeqCst);
    }
}

/// Returns once each of `locks` has been released by whoever holds it now.
fn wait_for_holders<T>(locks: &[Mutex<T>]) {
    // They are listed first, so that a lock that is taken during the wait does not prolong it.
    let held: Vec<_> = locks.iter().filter(|lock| lock.try_lock().is_none()).collect();
    held.into_iter().for_each(|lock| drop(lock.lock()));
}

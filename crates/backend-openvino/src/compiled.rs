//! A compiled model that its instances share, and the memory of their runs.
//!
//! OpenVINO keeps the largest buffer that each tensor ever needed, so we release the buffers after a peak. A failed
//! allocation can leave its graph with a mix of two runs' shapes, so the model is then compiled again.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nereid_backend::{Owned, RunLimit, allocation_failures, watch_allocations};
use nereid_status::{Error, Result};
use parking_lot::Mutex;

use crate::model::Model;
use crate::runtime::Runtime;
use crate::{Options, ffi};

/// A busy model keeps buffers of up to the memory limit divided by this, so that ordinary runs find them ready.
const KEPT_LIMIT_DIVISOR: usize = 8;
/// The bytes of buffers that an idle model may keep.
const IDLE_KEPT_BYTES: usize = 16 << 20;
/// How long one instance waits for another's run to end.
const WAIT_FOR_RUN: Duration = Duration::from_millis(500);
/// How many times a run is tried, when another run's refused allocation may have damaged the graph under it.
const MAX_ATTEMPTS: usize = 3;

static MODELS: Mutex<Vec<Weak<CompiledModel>>> = Mutex::new(Vec::new());

pub(crate) struct CompiledModel {
    runtime: &'static Runtime,
    source: Model,
    options: Options,
    /// Whether the infer requests hold sequence state, which compiling again would lose. The memory limit does not
    /// apply to such a model's runs.
    holds_state: bool,
    current: Mutex<Arc<Compilation>>,
    /// Each instance's infer request, locked while it runs.
    slots: Vec<Mutex<Option<RequestSlot>>>,
    /// The bytes that runs have left allocated since buffers were last released.
    grown_bytes: AtomicUsize,
    /// The value of `allocation_failures()` at the last check for damage to the graph.
    checked_failures: AtomicUsize,
}

/// One compilation of the model. It is replaced if a failed allocation damages it.
struct Compilation {
    raw: Owned<ffi::Compiled>,
    run_limit: RunLimit,
    is_damaged: AtomicBool,
}

struct RequestSlot {
    /// OpenVINO's infer request, which holds the output buffers.
    request: Owned<ffi::Request>,
    compilation: Arc<Compilation>,
}

/// Frees the oversized buffers of every model that is not running.
pub fn release_idle_buffers() {
    let models: Vec<_> = MODELS.lock().iter().filter_map(Weak::upgrade).collect();
    models.iter().for_each(|model| model.release_above(IDLE_KEPT_BYTES, Duration::ZERO));
}

impl Compilation {
    fn new(source: &Model, options: &Options, run_limit: RunLimit) -> Result<Arc<Self>> {
        let raw = source.compile(&options.device, &options.properties)?;
        // A device's plugin is loaded by its first model.
        watch_allocations(&["libopenvino.", "libopenvino_intel_cpu_plugin."])?;
        Ok(Arc::new(Self { raw, run_limit, is_damaged: false.into() }))
    }
}

impl CompiledModel {
    pub(crate) fn new(
        runtime: &'static Runtime,
        source: Model,
        options: &Options,
        run_limit: RunLimit,
        instances: usize,
        holds_state: bool,
    ) -> Result<Arc<Self>> {
        let mut model = Self {
            current: Mutex::new(Compilation::new(&source, options, run_limit)?),
            runtime,
            source,
            options: options.clone(),
            holds_state,
            slots: Vec::new(),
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

    /// Calls `infer` under the memory limit with the instance's infer request, or with a new one if `resets` is set.
    pub(crate) fn run<T>(
        &self,
        instance: usize,
        resets: bool,
        infer: impl Fn(*mut ffi::Request) -> Result<T>,
    ) -> Result<T> {
        for _ in 0..MAX_ATTEMPTS {
            let mut locked = self.slots[instance].lock();
            let kept = locked.take().filter(|slot| !resets && !slot.compilation.is_damaged.load(SeqCst));
            let slot = locked.insert(kept.map_or_else(|| self.new_slot(), Ok)?);
            let compilation = Arc::clone(&slot.compilation);
            let (outcome, usage) = if self.holds_state {
                compilation.run_limit.run_unbounded(|| infer(slot.request.raw()))
            } else {
                compilation.run_limit.run_measured(|| infer(slot.request.raw()))
            };
            let was_refused = outcome.is_err() && usage.refused.is_some();
            compilation.is_damaged.fetch_or(was_refused, SeqCst);
            drop(locked);
            self.grown_bytes.fetch_add(usage.retained, SeqCst);
            self.release_above(compilation.run_limit.bytes() / KEPT_LIMIT_DIVISOR, WAIT_FOR_RUN);
            if was_refused || self.is_undamaged(&compilation) {
                return outcome;
            }
        }
        Err(Error::unavailable("the model's other runs keep passing --max-total-run-byte-size; retry later"))
    }

    /// Whether the graph is undamaged. Instances share one graph, so after any failed allocation this waits for the
    /// runs in progress, which may not have reported the damage yet.
    fn is_undamaged(&self, compilation: &Compilation) -> bool {
        let failures = allocation_failures();
        if self.checked_failures.load(SeqCst) != failures {
            self.slots.iter().for_each(|slot| drop(slot.try_lock_for(WAIT_FOR_RUN)));
            self.checked_failures.store(failures, SeqCst);
        }
        !compilation.is_damaged.load(SeqCst)
    }

    fn new_slot(&self) -> Result<RequestSlot> {
        let mut current = self.current.lock();
        if current.is_damaged.load(SeqCst) {
            if self.holds_state {
                return Err(Error::internal(
                    "a run had no memory, and the sequences' state is lost; load the model again",
                ));
            }
            self.slots.iter().filter_map(Mutex::try_lock).for_each(|mut idle| *idle = None);
            let compile = || Compilation::new(&self.source, &self.options, current.run_limit.clone());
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
        Ok(RequestSlot { request, compilation })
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
        if self.options.device == "CPU" {
            // SAFETY: every slot is locked, so no request runs.
            unsafe { self.runtime.release_memory(&self.current.lock().raw) };
        }
        self.grown_bytes.store(0, SeqCst);
    }
}

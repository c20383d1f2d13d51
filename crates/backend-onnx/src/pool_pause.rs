//! Pauses ONNX Runtime's thread pool while every core has a batch of its own.
//!
//! The pool gives a lone run every core. With a run on each core its threads only compete with those runs, which then
//! spin while they wait for a thread that has no core. A run cannot be told to leave the pool alone, and a second
//! session without one would be a second copy of the weights. But a run does itself whatever no pool thread has begun.
//! So the pause is a run of our own, of one operator, whose parallel loop keeps each of the pool's threads asleep.

use std::sync::OnceLock;
use std::thread::{self, Thread};
use std::time::Duration;

use nereid_backend::exit::ProcessExitBlocker;
use nereid_backend::{core_count, running_batch_count, spawn_thread};
use nereid_status::Result;
use ort::environment::Environment;
use ort::operator::{
    BoxedKernel, ComputeContext, KernelContext, Operator, OperatorDomain, OperatorInput, OperatorOutput,
};
use ort::session::{Session, SessionInputValue};
use ort::value::TensorElementType;
use parking_lot::{Condvar, Mutex};

use crate::runtime_error;

/// How long the cores must stay busy before the pause begins, and how often it checks that they still are.
const CHECK_PERIOD: Duration = Duration::from_millis(5);

const DOMAIN: &str = "nereid";
const OPERATOR: &str = "PausePool";

/// The thread that pauses the pool. `None` if it could not be set up, in which case runs are only slower.
static PAUSING_THREAD: OnceLock<Option<Thread>> = OnceLock::new();

/// Call this before each run on the shared pool, once that run is counted as a running batch.
pub(crate) fn pause_if_cores_are_busy() {
    if core_count() > 1
        && are_cores_busy()
        && let Some(thread) = PAUSING_THREAD.get_or_init(|| start().ok())
    {
        thread.unpark();
    }
}

fn are_cores_busy() -> bool {
    running_batch_count() >= core_count()
}

fn start() -> Result<Thread> {
    let mut session = open_session(&crate::runtime::environment()?).map_err(runtime_error)?;
    let pause_when_busy = move || {
        loop {
            thread::park();
            thread::sleep(CHECK_PERIOD);
            let _busy = ProcessExitBlocker::begin();
            if are_cores_busy() && session.run(Vec::<(&str, SessionInputValue)>::new()).is_err() {
                return;
            }
        }
    };
    Ok(spawn_thread("nereid-ort-pause", pause_when_busy)?.thread().clone())
}

fn open_session(environment: &Environment) -> ort::Result<Session> {
    let domain = OperatorDomain::new(DOMAIN)?.add(PauseThreadPoolOperator)?;
    Session::builder(environment)?.with_operators(domain)?.commit_from_memory(&model())
}

/// A custom ONNX operator that keeps the pool's threads asleep until a core is free.
struct PauseThreadPoolOperator;

impl Operator for PauseThreadPoolOperator {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        OPERATOR
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        []
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(TensorElementType::Float32)]
    }

    fn create_kernel<'attr>(&self, _: &KernelContext<'attr>) -> ort::Result<Self::Kernel<'attr>> {
        Ok(Box::new(|context: &ComputeContext| {
            let caller = thread::current().id();
            let is_over = Mutex::new(false);
            let ended = Condvar::new();
            // Each thread stays in the first iteration that it takes, so the caller and every pool thread get one.
            context.par_for(core_count(), 0, |_| {
                if thread::current().id() == caller {
                    while are_cores_busy() {
                        thread::sleep(CHECK_PERIOD);
                    }
                    *is_over.lock() = true;
                    ended.notify_all();
                } else {
                    ended.wait_while(&mut is_over.lock(), |is_over| !*is_over);
                }
            })?;
            context.output(0, [0_i64].to_vec()).map(drop)
        }))
    }
}

/// An ONNX file whose graph is one `PauseThreadPoolOperator` node. The numbers are those of the fields in onnx.proto.
fn model() -> Vec<u8> {
    let integer = |number: u8, value: u8| vec![number << 3, value];
    let bytes = |number: u8, parts: &[&[u8]]| {
        let value = parts.concat();
        [&[number << 3 | 2, value.len() as u8], &value[..]].concat()
    };
    let text = |number: u8, value: &str| bytes(number, &[value.as_bytes()]);

    let node = bytes(1, &[&text(2, "done"), &text(4, OPERATOR), &text(7, DOMAIN)]);
    let float_tensor = bytes(2, &[&bytes(1, &[&integer(1, 1)])]);
    let output = bytes(12, &[&text(1, "done"), &float_tensor]);
    let ir_version = integer(1, 8);
    let graph = bytes(7, &[&node, &text(2, OPERATOR), &output]);
    let opset = bytes(8, &[&text(1, DOMAIN), &integer(2, 1)]);
    [ir_version, graph, opset].concat()
}

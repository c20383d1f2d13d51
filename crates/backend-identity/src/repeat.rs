//! Triton's `repeat` test backend: one response for each element of `IN`, each after its `DELAY` in milliseconds.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nereid_backend::{
    ConfiguredTensors, LogCallback, ModelInstances, OpenedModel, RequestHandler, RequestTask, ResponseSender,
    TaskResponse, spawn_thread,
};
use nereid_cuda::InstanceSpec;
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor};

/// The decoupled `repeat` model, which streams the elements of its input back.
struct RepeatHandler;

/// Opens a repeat model, which has no options.
pub fn open_repeat(instances: &[InstanceSpec], (): (), _: &LogCallback) -> Result<Box<dyn OpenedModel>> {
    Ok(Box::new(OpenedRepeatModel { instances: instances.len() }))
}

struct OpenedRepeatModel {
    instances: usize,
}

impl OpenedModel for OpenedRepeatModel {
    fn instantiate(self: Box<Self>, _: &ConfiguredTensors) -> Result<ModelInstances> {
        Ok((0..self.instances).map(|_| Box::new(RepeatHandler) as Box<dyn RequestHandler>).collect())
    }
}

impl RequestHandler for RepeatHandler {
    fn handle(&mut self, tasks: Vec<RequestTask>) {
        for RequestTask { inputs, mut sender, .. } in tasks {
            let words = |name: &str| -> Vec<u32> {
                let found = inputs.iter().filter(|(given, _)| **given == *name);
                found
                    .flat_map(|(_, tensor)| tensor.data().as_chunks().0)
                    .map(|&word| u32::from_le_bytes(word))
                    .collect()
            };
            let values = words("IN");
            let delays = words("DELAY");
            let wait = words("WAIT");
            // If the thread cannot start, the sender is dropped, which fails the request.
            drop(spawn_thread("nereid-repeat", move || {
                let outcome = repeat(&values, &delays, &mut sender);
                sender.finish(outcome.map(|()| TaskResponse::default()));
            }));
            thread::sleep(Duration::from_millis(wait.first().copied().unwrap_or(0).into()));
        }
    }
}

fn repeat(values: &[u32], delays: &[u32], sender: &mut ResponseSender) -> Result<()> {
    if values.len() != delays.len() {
        let sizes = format!("[{}] and [{}]", values.len(), delays.len());
        return Err(Error::invalid(format!("expected IN and DELAY shape to match, got {sizes}")));
    }
    let (cancel, cancelled) = mpsc::channel();
    let on_cancel = cancel.clone();
    sender.on_cancel(move || on_cancel.send(()).unwrap_or_default());
    for (index, (value, &delay)) in (0_u32..).zip(values.iter().zip(delays)) {
        if cancelled.recv_timeout(Duration::from_millis(delay.into())).is_ok() {
            return Err(Error::cancelled());
        }
        let one = |datatype, word: u32| Tensor::new(datatype, &[1][..], word.to_le_bytes().to_vec());
        let outputs =
            vec![("OUT".into(), one(DataType::Int32, *value)?), ("IDX".into(), one(DataType::Uint32, index)?)];
        sender.send(TaskResponse { outputs, ..TaskResponse::default() }, None)?;
    }
    Ok(())
}

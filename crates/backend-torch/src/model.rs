use std::path::PathBuf;
use std::sync::Arc;

use nereid_backend::{Blocking, Execute, Instance, Io, IoTensor, Log, OpenModel, open_library};
use nereid_cuda::{Kernel, Operand, Pipeline, Placement, StreamId};
use nereid_status::{Error, Result};
use nereid_tensor::Tensor;

use crate::module::Module;
use crate::naming::{Slot, bind_inputs, bind_outputs};
use crate::{ffi, rows};

/// `None` leaves a setting as libtorch has it.
#[derive(Clone, Debug)]
pub struct Options {
    pub inference_mode: bool,
    pub optimized_execution: bool,
    /// Instances on one device use one copy of the model.
    pub share_weights: bool,
    pub clean_cache: bool,
    pub cudnn: Option<bool>,
    pub jit_executor: Option<bool>,
    pub jit_profiling: Option<bool>,
    pub tensor_fuser: Option<bool>,
    pub intra_op_threads: Option<u16>,
    pub inter_op_threads: Option<u16>,
    pub op_libraries: Vec<PathBuf>,
    /// Whether any input is BOOL. The file does not say.
    pub takes_masks: bool,
}

impl Options {
    fn settings(&self) -> ffi::Settings {
        let switch = |value: Option<bool>| value.map_or(-1, i32::from);
        ffi::Settings {
            inference_mode: self.inference_mode.into(),
            optimized_execution: self.optimized_execution.into(),
            cudnn: switch(self.cudnn),
            jit_executor: switch(self.jit_executor),
            jit_profiling: switch(self.jit_profiling),
            tensor_fuser: switch(self.tensor_fuser),
            clean_cache: self.clean_cache.into(),
            intra_op_threads: self.intra_op_threads.map_or(0, i32::from),
            inter_op_threads: self.inter_op_threads.map_or(0, i32::from),
        }
    }
}

pub fn open(instances: &[(PathBuf, Placement)], options: &Options, log: &Log) -> Result<Box<dyn OpenModel>> {
    for library in &options.op_libraries {
        open_library(library)?;
    }
    let mut loaded: Vec<(Placement, Arc<Module>)> = Vec::new();
    for (file, placement) in instances {
        let twin = loaded.iter().find(|(other, _)| options.share_weights && device(other) == device(placement));
        let module = match twin {
            Some((_, module)) => Arc::clone(module),
            None => Arc::new(Module::load(file, device(placement), options.settings(), log)?),
        };
        loaded.push((placement.clone(), module));
    }
    let mixes_rows = loaded.first().and_then(|(_, module)| rows::mixes_rows(&module.operators(), options.takes_masks));
    Ok(Box::new(Open { loaded, mixes_rows }))
}

fn device(placement: &Placement) -> i32 {
    match placement {
        Placement::Cpu => ffi::HOST,
        Placement::Model => ffi::AS_SAVED,
        Placement::Gpu(gpu) => gpu.ordinal as i32,
    }
}

struct Open {
    loaded: Vec<(Placement, Arc<Module>)>,
    mixes_rows: Option<String>,
}

impl OpenModel for Open {
    fn mixes_rows(&self, _: &[String]) -> Option<String> {
        self.mixes_rows.clone()
    }

    fn instantiate(self: Box<Self>, io: &Io) -> Result<Vec<Box<dyn Instance>>> {
        let bind = |(placement, module): (Placement, Arc<Module>)| -> Result<Box<dyn Instance>> {
            let slots = bind_inputs(&io.inputs, &module.arguments())?;
            let bound = Bound { module, slots, outputs: io.outputs.clone() };
            Ok(match placement {
                Placement::Gpu(gpu) => Box::new(Pipeline::new(gpu, bound)?),
                Placement::Cpu | Placement::Model => Box::new(Blocking(bound)),
            })
        };
        self.loaded.into_iter().map(bind).collect()
    }
}

struct Bound {
    module: Arc<Module>,
    slots: Vec<Slot>,
    outputs: Vec<IoTensor>,
}

impl Bound {
    fn run(
        &self,
        inputs: &[Option<Operand>],
        wanted: &[bool],
        stream: Option<StreamId>,
    ) -> Result<Vec<Option<Operand>>> {
        let present = self.slots.iter().zip(inputs).filter_map(|(slot, input)| Some((slot, input.as_ref()?)));
        self.module.forward(present, stream, |returned| {
            let positions = bind_outputs(&self.outputs, returned)?;
            Ok(positions.into_iter().zip(wanted).map(|(position, wanted)| wanted.then_some(position)).collect())
        })
    }
}

impl Kernel for Bound {
    fn launch(
        &mut self,
        inputs: &[Option<Operand>],
        wanted: &[bool],
        stream: StreamId,
    ) -> Result<Vec<Option<Operand>>> {
        self.run(inputs, wanted, Some(stream))
    }
}

impl Execute for Bound {
    fn execute(&mut self, inputs: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.clone().map(Operand::Host)).collect();
        let to_host = |output| match output {
            Operand::Host(tensor) => Ok(tensor),
            Operand::Device(_) => Err(Error::internal("an instance with no GPU left an output on one")),
        };
        self.run(&inputs, wanted, None)?.into_iter().map(|output| output.map(to_host).transpose()).collect()
    }
}

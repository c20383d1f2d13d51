use std::sync::Arc;

use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Dim};

use crate::{Instance, RequestHandler};

#[derive(Clone, Debug)]
pub struct RuntimeInfo {
    pub version: String,
    /// Whether this build of the runtime can use a GPU.
    pub has_cuda: bool,
}

/// A model that a backend has loaded, before its config is complete. The config is completed from its signature, and
/// then it is instantiated.
pub trait OpenedModel: Send {
    /// The tensors that the file declares, if its format has any.
    fn signature(&self) -> Option<Signature> {
        None
    }

    /// Why the output rows may not match the input rows one for one. For formats that declare no outputs.
    fn mixes_rows(&self) -> Option<String> {
        None
    }

    /// As [`DeclaredTensor::row_doubt`], for a file that declares no outputs.
    fn row_doubt(&self) -> Option<String> {
        None
    }

    /// Binds the model to the config's tensors, and returns the instances that serve it.
    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances>;
}

/// A model's instances, which are all of one kind.
pub enum ModelInstances {
    /// Each runs a whole batch as stacked tensors.
    Batches(Vec<Box<dyn Instance>>),
    /// Each receives requests separately, as tasks.
    Requests(Vec<Box<dyn RequestHandler>>),
}

impl FromIterator<Box<dyn Instance>> for ModelInstances {
    fn from_iter<I: IntoIterator<Item = Box<dyn Instance>>>(instances: I) -> Self {
        Self::Batches(instances.into_iter().collect())
    }
}

impl FromIterator<Box<dyn RequestHandler>> for ModelInstances {
    fn from_iter<I: IntoIterator<Item = Box<dyn RequestHandler>>>(handlers: I) -> Self {
        Self::Requests(handlers.into_iter().collect())
    }
}

/// The inputs and outputs that a model file declares.
#[derive(Clone, Debug)]
pub struct Signature {
    pub inputs: Vec<DeclaredTensor>,
    pub outputs: Vec<DeclaredTensor>,
    /// The most rows that the file was built for, where it has a limit.
    pub max_batch_size: Option<usize>,
}

/// An input or an output, as a model file declares it.
#[derive(Clone, Debug, Default)]
pub struct DeclaredTensor {
    pub name: String,
    /// `None` for what the protocol cannot carry, such as a sequence or a map.
    pub datatype: Option<DataType>,
    /// `None` if not even the rank is declared.
    pub dims: Option<Vec<Dim>>,
    /// The file's name for each axis. Empty if it names none.
    pub axis_names: Vec<String>,
    /// Whether this is an input for which the model has a default.
    pub optional: bool,
    /// Whether this is a shape tensor. Its values are a shape, so it has no batch axis.
    pub is_shape: bool,
    /// Why an output's rows may not belong to the input's rows one for one.
    pub mixes_rows: Option<String>,
    /// Why a row of an output depends on the other rows of its batch, where the file shows that.
    pub depends_on_batch: Option<String>,
    /// Why test batches cannot prove this output's rows independent: only rare values may mix them, or made-up values
    /// that set a size or a loop count may never finish.
    pub row_doubt: Option<String>,
}

/// Whether `name` identifies an axis. Some exporters give every dynamic axis a placeholder such as `?`.
pub fn is_axis_name(name: &str) -> bool {
    !["", "?", "None", "-1"].contains(&name)
}

/// The config's tensors. Batches and their results list tensors in this order.
#[derive(Clone, Debug)]
pub struct ConfiguredTensors {
    pub inputs: Vec<ConfiguredTensor>,
    pub outputs: Vec<ConfiguredTensor>,
    /// Whether the tensors have a batch axis.
    pub batches: bool,
}

impl ConfiguredTensors {
    /// The names of the inputs, and the names of the outputs.
    pub fn names(&self) -> [Arc<[Arc<str>]>; 2] {
        [&self.inputs, &self.outputs].map(|tensors| tensors.iter().map(|tensor| tensor.name.as_str().into()).collect())
    }

    /// The index in `signature` of each input, and of each output.
    pub fn positions(&self, signature: &Signature) -> Result<[Vec<usize>; 2]> {
        let find = |tensors: &[ConfiguredTensor], declared: &[DeclaredTensor]| {
            let position = |ConfiguredTensor { name, .. }: &ConfiguredTensor| {
                let found = declared.iter().position(|tensor| tensor.name == *name);
                found.ok_or_else(|| Error::invalid(format!("the model has no tensor '{name}'")))
            };
            tensors.iter().map(position).collect::<Result<Vec<_>>>()
        };
        Ok([find(&self.inputs, &signature.inputs)?, find(&self.outputs, &signature.outputs)?])
    }
}

#[derive(Clone, Debug)]
pub struct ConfiguredTensor {
    pub name: String,
    pub datatype: DataType,
    pub optional: bool,
}

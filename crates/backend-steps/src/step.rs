//! What a step implements, and the adapter that serves one as a model.

use std::collections::HashMap;
use std::sync::Arc;

use nereid_backend::{Blocking, DeclaredTensor, Execute, Instance, Io, IoTensor, OpenModel, Signature};
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Dim, Tensor, show_shape};

/// A function of host tensors, each of which has the rows as its first axis. All instances share it.
pub trait Step: Send + Sync + 'static {
    fn inputs(&self) -> Vec<Slot>;

    fn outputs(&self) -> Vec<Slot>;

    /// The inputs have the types and ranks of their slots, and the same number of rows.
    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()>;
}

/// One of a step's tensors.
pub struct Slot {
    name: &'static str,
    /// A config may choose any. The first is the default.
    datatypes: &'static [DataType],
    row_dims: Vec<Dim>,
    optional: bool,
}

impl Slot {
    pub(crate) fn new(name: &'static str, datatypes: &'static [DataType], row_dims: &[Dim]) -> Self {
        Self { name, datatypes, row_dims: row_dims.into(), optional: false }
    }

    pub(crate) fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    fn declare(self, configured: &HashMap<String, DataType>) -> DeclaredTensor {
        let chosen = configured.get(self.name).filter(|datatype| self.datatypes.contains(datatype));
        DeclaredTensor {
            name: self.name.into(),
            datatype: chosen.or(self.datatypes.first()).copied(),
            dims: Some([None].into_iter().chain(self.row_dims).collect()),
            optional: self.optional,
            ..DeclaredTensor::default()
        }
    }
}

pub struct Inputs<'a> {
    configured: &'a [IoTensor],
    tensors: &'a [Option<Tensor>],
}

impl Inputs<'_> {
    pub(crate) fn find(&self, name: &str) -> Option<&Tensor> {
        self.tensors[self.configured.iter().position(|input| input.name == name)?].as_ref()
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Tensor> {
        self.find(name).ok_or_else(|| Error::invalid(format!("input '{name}' is missing")))
    }

    /// Checks that two inputs agree in their first `axes` axes.
    pub(crate) fn check_alike(&self, first: &str, second: &str, axes: usize) -> Result<()> {
        let (one, other) = (self.get(first)?.shape(), self.get(second)?.shape());
        if one[..axes] == other[..axes] {
            return Ok(());
        }
        let (one, other, what) = (show_shape(one), show_shape(other), if axes == 1 { "rows" } else { "tokens" });
        Err(Error::invalid(format!("inputs '{first}' {one} and '{second}' {other} must have the same {what}")))
    }

    /// The engine does this only for a model that batches.
    fn check_rows(&self) -> Result<()> {
        let mut given = self.configured.iter().filter(|input| self.find(&input.name).is_some());
        let Some(first) = given.next() else { return Ok(()) };
        given.try_for_each(|other| self.check_alike(&first.name, &other.name, 1))
    }
}

pub struct Outputs<'a> {
    configured: &'a [IoTensor],
    wanted: &'a [bool],
    tensors: Vec<Option<Tensor>>,
}

impl Outputs<'_> {
    /// `make` is given the config's type, and is not called for an output that nobody asked for.
    pub(crate) fn put(&mut self, name: &str, make: impl FnOnce(DataType) -> Result<Tensor>) -> Result<()> {
        let index = self.configured.iter().position(|output| output.name == name);
        if let Some(index) = index.filter(|&index| self.wanted[index]) {
            self.tensors[index] = Some(make(self.configured[index].datatype)?);
        }
        Ok(())
    }
}

/// `configured` has the types that the config gives its tensors, by name.
pub fn open(step: impl Step, instances: usize, configured: &HashMap<String, DataType>) -> Box<dyn OpenModel> {
    let declare = |slots: Vec<Slot>| slots.into_iter().map(|slot| slot.declare(configured)).collect();
    let signature =
        Signature { inputs: declare(step.inputs()), outputs: declare(step.outputs()), max_batch_size: None };
    Box::new(Open { step: Arc::new(step), instances, signature })
}

struct Open {
    step: Arc<dyn Step>,
    instances: usize,
    signature: Signature,
}

impl OpenModel for Open {
    fn signature(&self) -> Option<Signature> {
        Some(self.signature.clone())
    }

    fn instantiate(self: Box<Self>, io: &Io) -> Result<Vec<Box<dyn Instance>>> {
        let bind = |_| Box::new(Blocking(Bound { step: Arc::clone(&self.step), io: io.clone() })) as Box<dyn Instance>;
        Ok((0..self.instances).map(bind).collect())
    }
}

struct Bound {
    step: Arc<dyn Step>,
    io: Io,
}

impl Execute for Bound {
    fn execute(&mut self, tensors: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        let inputs = Inputs { configured: &self.io.inputs, tensors };
        let mut outputs = Outputs { configured: &self.io.outputs, wanted, tensors: vec![None; wanted.len()] };
        inputs.check_rows()?;
        self.step.run(&inputs, &mut outputs)?;
        Ok(outputs.tensors)
    }
}

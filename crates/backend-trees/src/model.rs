//! Opens a forest, and runs batches on it.

use std::sync::Arc;
use std::thread;

use nereid_backend::{
    BatchStopSignal, BlockingInstance, BlockingModel, ConfiguredTensors, DeclaredTensor, Instance, LogCallback,
    LogSeverity, ModelInstances, OpenedModel, Signature, core_count, core_share,
};
use nereid_cuda::InstanceSpec;
use nereid_inspect::FileFormat;
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor};

use crate::answer::AnswerForm;
use crate::ffi::RUNTIME;
use crate::forest::Forest;
use crate::lightgbm::ZERO_LIMIT;
use crate::shap::ShapExplainer;
use crate::tree::Tree;

/// The walks through a tree that repay starting a thread. They take about a millisecond.
const WALKS_PER_THREAD: usize = 10_000;
/// About how many walks it costs to explain a row with one tree.
const WALKS_PER_EXPLANATION: usize = 100;
/// The rows between two checks for a stop.
const BLOCK_ROWS: usize = 256;

#[derive(serde::Deserialize, ts_rs::TS)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    #[ts(type = "string")]
    pub format: FileFormat,
    pub allows_unknown_fields: bool,
    pub answer: AnswerForm,
    /// Whether the signature leaves out an axis of size 1, as the outputs do. Triton's configs write that axis.
    pub declares_scalars: bool,
    /// Whether the model has the output `treeshap_output`.
    pub explains: bool,
    /// The most threads for one batch. By default, its share of the cores.
    #[ts(optional)]
    pub threads: Option<u16>,
}

pub fn open(instances: &[InstanceSpec], options: Options, log: &LogCallback) -> Result<Box<dyn OpenedModel>> {
    let first = instances.first().ok_or_else(|| Error::invalid("the model has no instance to run on"))?;
    let (loaded, logged) =
        RUNTIME.get()?.capture_log(|| Forest::load(&first.file, options.format, options.allows_unknown_fields));
    let forest = loaded.map_err(|error| logged.last().into_iter().fold(error, Error::about))?;
    for line in logged {
        log(LogSeverity::Warning, &line);
    }
    for index in 0..forest.tree_count {
        Tree::read(&forest, index)?;
    }
    let explainer = options.explains.then(|| ShapExplainer::new(&forest)).transpose()?;
    let model = Arc::new(TreeModel { forest, explainer, options });
    Ok(Box::new(OpenedTreeModel { model, instances: instances.len() }))
}

/// What a model's instances share.
struct TreeModel {
    forest: Forest,
    explainer: Option<ShapExplainer>,
    options: Options,
}

/// The outputs, in the order of the signature.
#[derive(Clone, Copy)]
enum TreeOutput {
    Answers,
    Explanations,
}

impl TreeModel {
    /// The shape of one row of an output.
    fn row_shape(&self, output: TreeOutput) -> Vec<usize> {
        let Forest { features, targets, classes, .. } = self.forest;
        match output {
            TreeOutput::Answers => vec![targets * self.options.answer.width(classes)],
            TreeOutput::Explanations if classes == 1 => vec![features + 1],
            TreeOutput::Explanations => vec![classes, features + 1],
        }
    }

    /// Computes an output, with the rows divided among threads if there are enough.
    fn compute(&self, output: TreeOutput, input: &[u8], stop: &BatchStopSignal) -> Result<Tensor> {
        let row_bytes = self.forest.features * size_of::<f32>();
        let rows = input.len() / row_bytes;
        let cost = if matches!(output, TreeOutput::Answers) { 1 } else { WALKS_PER_EXPLANATION };
        let most = self.options.threads.map_or_else(core_share, |threads| core_count().min(threads.into()));
        let threads = (rows * self.forest.tree_count * cost / WALKS_PER_THREAD).min(most).max(1);
        let run = |part: &[u8]| {
            let mut bytes = Vec::new();
            for block in part.chunks((BLOCK_ROWS / cost) * row_bytes) {
                stop.check()?;
                bytes.extend(self.compute_block(output, block)?.into_iter().flat_map(f32::to_le_bytes));
            }
            Ok::<_, Error>(bytes)
        };
        let bytes = thread::scope(|scope| {
            let mut parts = input.chunks(rows.div_ceil(threads).max(1) * row_bytes);
            let own = parts.next().unwrap_or_default();
            let others: Vec<_> = parts.map(|part| scope.spawn(move || run(part))).collect();
            let mut bytes = run(own)?;
            for other in others {
                bytes.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok::<_, Error>(bytes)
        })?;
        // As in Triton, a row of one value has no axis.
        let shape: Vec<usize> =
            [rows].into_iter().chain(self.row_shape(output).into_iter().filter(|&size| size != 1)).collect();
        Tensor::new(DataType::Fp32, &shape[..], bytes)
    }

    fn compute_block(&self, output: TreeOutput, block: &[u8]) -> Result<Vec<f32>> {
        let forest = &self.forest;
        let mut rows: Vec<f32> = block.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        for row in rows.chunks_mut(forest.features) {
            for &feature in &forest.zero_is_missing {
                if row[feature].abs() <= ZERO_LIMIT {
                    row[feature] = f32::NAN;
                }
            }
        }
        let mut values = Vec::new();
        if let (TreeOutput::Explanations, Some(explainer)) = (output, &self.explainer) {
            values
                .extend(rows.chunks(forest.features).flat_map(|row| explainer.explain(row)).map(|value| value as f32));
        } else {
            for scores in forest.predict(&rows)?.chunks(forest.classes) {
                self.options.answer.write(scores, &mut values);
            }
        }
        Ok(values)
    }

    fn signature(&self) -> Signature {
        let tensor = |name: &str, row_shape: Vec<usize>| DeclaredTensor {
            name: name.into(),
            datatype: Some(DataType::Fp32),
            dims: Some([None].into_iter().chain(row_shape.into_iter().map(Some)).collect()),
            ..DeclaredTensor::default()
        };
        let mut answers = self.row_shape(TreeOutput::Answers);
        answers.retain(|&size| size != 1 || !self.options.declares_scalars);
        let mut outputs = vec![tensor("output__0", answers)];
        if self.explainer.is_some() {
            outputs.push(tensor("treeshap_output", self.row_shape(TreeOutput::Explanations)));
        }
        Signature { inputs: vec![tensor("input__0", vec![self.forest.features])], outputs, max_batch_size: None }
    }
}

struct OpenedTreeModel {
    model: Arc<TreeModel>,
    instances: usize,
}

impl OpenedModel for OpenedTreeModel {
    fn signature(&self) -> Option<Signature> {
        Some(self.model.signature())
    }

    fn instantiate(self: Box<Self>, io: &ConfiguredTensors) -> Result<ModelInstances> {
        let [_, positions] = io.positions(&self.model.signature())?;
        let outputs: Vec<_> = positions.iter().map(|&at| [TreeOutput::Answers, TreeOutput::Explanations][at]).collect();
        let instance = |_| TreeInstance { model: Arc::clone(&self.model), outputs: outputs.clone() };
        Ok((0..self.instances)
            .map(instance)
            .map(|each| Box::new(BlockingInstance(each)) as Box<dyn Instance>)
            .collect())
    }
}

struct TreeInstance {
    model: Arc<TreeModel>,
    /// In the order of the config.
    outputs: Vec<TreeOutput>,
}

impl BlockingModel for TreeInstance {
    fn execute(&mut self, inputs: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        self.execute_until(inputs, wanted, &BatchStopSignal::default())
    }

    fn execute_until(
        &mut self,
        inputs: &[Option<Tensor>],
        wanted: &[bool],
        stop: &BatchStopSignal,
    ) -> Result<Vec<Option<Tensor>>> {
        let [Some(input)] = inputs else { return Err(Error::invalid("the model takes one input")) };
        let features = self.model.forest.features;
        if !matches!(input.shape(), &[_, width] if width == features) {
            let shape = input.shape();
            return Err(Error::invalid(format!(
                "the model takes rows of {features} features, got the shape {shape:?}"
            )));
        }
        let compute = |(&output, &is_wanted): (&TreeOutput, &bool)| {
            is_wanted.then(|| self.model.compute(output, input.data(), stop)).transpose()
        };
        self.outputs.iter().zip(wanted).map(compute).collect()
    }
}

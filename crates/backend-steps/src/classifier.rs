//! The classifier step: turns a model's logits into the best labels and their scores.

use nereid_status::{Error, Result};
use serde::Deserialize;
use ts_rs::TS;

use crate::elements::{FLOATS, STRINGS, read_floats, write_floats, write_texts};
use crate::{OutputCollector, ProcessingStep, StepRequest, StepTensorSpec};

/// The function that turns logits into scores.
#[derive(Clone, Copy, Debug, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    Softmax,
    Sigmoid,
    None,
}

impl Activation {
    pub(crate) fn apply(self, logits: &mut [f32]) {
        match self {
            Self::Softmax => {
                let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                logits.iter_mut().for_each(|value| *value = (*value - largest).exp());
                let sum: f32 = logits.iter().sum();
                logits.iter_mut().for_each(|value| *value /= sum);
            }
            Self::Sigmoid => logits.iter_mut().for_each(|value| *value = 1.0 / (1.0 + (-*value).exp())),
            Self::None => {}
        }
    }
}

/// Refuses NaN scores. Softmax spreads one NaN over its row, whose first label would then win.
pub(crate) fn check_scores(scores: &[f32]) -> Result<()> {
    if scores.iter().any(|score| score.is_nan()) {
        return Err(Error::internal("the scores are NaN; the model before this step gave logits that are not finite"));
    }
    Ok(())
}

/// The indices of `scores`, best first. A tie goes to the lower index.
pub(crate) fn rank(scores: &[f32]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}

/// The step that turns logits into the `top_k` labels and their scores.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ClassifierStep {
    /// The label of each class. There must be at least one.
    pub labels: Vec<String>,
    pub activation: Activation,
    /// How many labels to return, unless a request says. It must not exceed the number of labels.
    pub top_k: usize,
    /// Whether the config leaves the number of returned labels free, so that a request may choose it.
    pub top_k_varies: bool,
}

impl ClassifierStep {
    fn top_k_for(&self, inputs: &StepRequest) -> Result<usize> {
        let top_k = inputs.count_parameter("top_k", usize::MAX)?.unwrap_or(self.top_k).min(self.labels.len());
        if top_k == self.top_k || self.top_k_varies {
            return Ok(top_k);
        }
        Err(Error::invalid(format!("'top_k' is {top_k}, but the model's config fixes it at {}", self.top_k))
            .with_help("pull the model again, or write `dims: [ -1 ]` for 'label' and 'score' in its configs"))
    }
}

impl ProcessingStep for ClassifierStep {
    fn inputs(&self) -> Vec<StepTensorSpec> {
        vec![StepTensorSpec::new("logits", FLOATS, &[Some(self.labels.len())])]
    }

    fn outputs(&self) -> Vec<StepTensorSpec> {
        let top_k = (!self.top_k_varies).then_some(self.top_k);
        vec![
            StepTensorSpec::new("label", STRINGS, &[top_k]),
            StepTensorSpec::new("score", FLOATS, &[top_k]),
            StepTensorSpec::new("scores", FLOATS, &[Some(self.labels.len())]),
        ]
    }

    fn run(&self, inputs: &StepRequest, outputs: &mut OutputCollector) -> Result<()> {
        let top_k = self.top_k_for(inputs)?;
        let logits = inputs.get("logits")?;
        let mut scores = read_floats(logits);
        let mut best_labels = Vec::new();
        let mut best_scores = Vec::new();
        for row in scores.chunks_mut(self.labels.len()) {
            self.activation.apply(row);
            check_scores(row)?;
            for index in rank(row).into_iter().take(top_k) {
                best_labels.push(&self.labels[index]);
                best_scores.push(row[index]);
            }
        }
        let shape = [logits.shape()[0], top_k];
        outputs.put("label", |_| write_texts(&shape, best_labels.into_iter()))?;
        outputs.put("score", |datatype| write_floats(datatype, &shape, &best_scores))?;
        outputs.put("scores", |datatype| write_floats(datatype, logits.shape(), &scores))
    }
}

//! The pooling step: combines the vectors of a text's tokens into one embedding.

use nereid_status::Result;
use serde::Deserialize;
use ts_rs::TS;

use crate::elements::{FLOATS, INTEGERS, decode_floats, read_integers, row_of, write_floats};
use crate::{OutputCollector, ProcessingStep, StepRequest, StepTensorSpec};

/// The least norm that a vector is divided by, as in torch, so that a zero vector stays zero.
const SMALLEST_NORM: f64 = 1e-12;

/// How token vectors are combined. Every mode considers only the tokens that the attention mask keeps.
#[derive(Clone, Copy, Debug, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum PoolingMode {
    Mean,
    #[serde(rename = "cls")]
    First,
    Last,
    Max,
}

/// The step that pools token vectors into one embedding for each text.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct PoolingStep {
    pub mode: PoolingMode,
    /// Whether to scale each embedding to an L2 norm of 1.
    pub normalize: bool,
    /// How many leading values to keep. They are cut after normalizing, as in sentence-transformers.
    pub truncate_dim: Option<usize>,
}

impl PoolingStep {
    fn pool(&self, mut tokens: impl DoubleEndedIterator<Item = Vec<f32>>) -> Option<Vec<f64>> {
        let start = if matches!(self.mode, PoolingMode::Last) { tokens.next_back() } else { tokens.next() };
        let mut pooled: Vec<f64> = start?.into_iter().map(f64::from).collect();
        let mut fold = |combine: fn(f64, f64) -> f64, token: Vec<f32>| {
            pooled.iter_mut().zip(token).for_each(|(so_far, value)| *so_far = combine(*so_far, value.into()));
        };
        let mut count = 1.0;
        match self.mode {
            PoolingMode::First | PoolingMode::Last => {}
            PoolingMode::Max => tokens.for_each(|token| fold(f64::max, token)),
            PoolingMode::Mean => tokens.for_each(|token| {
                fold(|sum, value| sum + value, token);
                count += 1.0;
            }),
        }
        let norm = || pooled.iter().map(|value| value * value).sum::<f64>().sqrt().max(SMALLEST_NORM);
        let divisor = if self.normalize { norm() } else { count };
        pooled.iter_mut().for_each(|value| *value /= divisor);
        Some(pooled)
    }
}

impl ProcessingStep for PoolingStep {
    fn inputs(&self) -> Vec<StepTensorSpec> {
        vec![
            StepTensorSpec::new("last_hidden_state", FLOATS, &[None, None]),
            StepTensorSpec::new("attention_mask", INTEGERS, &[None]),
        ]
    }

    fn outputs(&self) -> Vec<StepTensorSpec> {
        vec![StepTensorSpec::new("embedding", FLOATS, &[None])]
    }

    fn run(&self, inputs: &StepRequest, outputs: &mut OutputCollector) -> Result<()> {
        inputs.check_alike("last_hidden_state", "attention_mask", 2)?;
        let states = inputs.get("last_hidden_state")?;
        let rows = states.shape()[0];
        let length = states.shape()[1];
        let width = states.shape()[2];
        let token_bytes = states.byte_size() / (rows * length).max(1);
        let read_token = |token| decode_floats(states.datatype(), row_of(states.data(), token, token_bytes));
        let mask = read_integers(inputs.get("attention_mask")?);
        let kept_width = self.truncate_dim.map_or(width, |most| most.min(width));
        let mut embeddings = Vec::new();
        for row in 0..rows {
            let kept = (row * length..(row + 1) * length).filter(|&token| mask[token] != 0);
            let pooled = self
                .pool(kept.map(read_token))
                .ok_or_else(|| inputs.invalid_row(row, "has no token to pool: its 'attention_mask' keeps none"))?;
            embeddings.extend(pooled.into_iter().take(kept_width).map(|value| value as f32));
        }
        outputs.put("embedding", |datatype| write_floats(datatype, &[rows, kept_width], &embeddings))
    }
}

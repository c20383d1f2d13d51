//! Finds the padding that a caller or a tokenizer added to a request's texts, so that it need not be run.

use nereid_tensor::Tensor;

use crate::ModelPlan;
use crate::request::job::ValidRequest;

/// The inputs of a text model that have a value for each token, on axis 1.
#[derive(Clone, Debug)]
pub struct TokenInputIndices {
    /// The indices of the inputs, including the mask.
    pub inputs: Vec<usize>,
    /// The index of the attention mask, which is 0 for padding.
    pub mask: usize,
}

impl ValidRequest {
    /// The number of tokens in each row, with its padding. `None` unless the model takes tokens, and the request's
    /// inputs agree on their number.
    pub(crate) fn padded_tokens(&self, plan: &ModelPlan) -> Option<usize> {
        let tokens = plan.tokens.as_ref()?;
        let length = self.inputs[tokens.mask].as_ref()?.shape()[1];
        let mut given = tokens.inputs.iter().filter_map(|&index| self.inputs[index].as_ref());
        given.all(|tensor| tensor.shape()[1] == length).then_some(length)
    }

    /// The number of tokens in each row without its trailing padding. `None` if the padding must be run, because the
    /// caller would see what the model makes of it.
    pub(crate) fn unpadded_tokens(&self, plan: &ModelPlan) -> Option<Vec<usize>> {
        let length = self.padded_tokens(plan).filter(|&length| length > 0)?;
        let mask = self.inputs[plan.tokens.as_ref()?.mask].as_ref()?;
        let is_on_host = self.inputs.iter().flatten().all(|tensor| tensor.on_device().is_none());
        let is_unseen =
            self.outputs.iter().all(|wanted| wanted.ignores_padding || !plan.outputs[wanted.index].is_per_token);
        let element_size = mask.datatype().size().filter(|_| is_on_host && is_unseen)?;
        // A row that is all padding is left whole, since attention then spreads over all of it.
        let count = |row: &[u8]| row.iter().rposition(|&byte| byte != 0).map_or(length, |last| last / element_size + 1);
        Some(mask.data().chunks(length * element_size).map(count).collect())
    }
}

/// Cuts the per-token tensors among a request's `inputs` to `length` tokens.
pub(crate) fn cut_tokens(plan: &ModelPlan, inputs: &mut [Option<Tensor>], length: usize) {
    for &index in plan.tokens.iter().flat_map(|tokens| &tokens.inputs) {
        inputs[index] = inputs[index].as_ref().map(|tensor| tensor.resized(1, length, &[]));
    }
}

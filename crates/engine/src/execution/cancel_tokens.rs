//! Stops a running batch once all its callers have cancelled.

use std::sync::Arc;

use nereid_backend::Batch;

use crate::request::job::InferenceJob;
use crate::{CancelToken, ModelPlan};

/// The cancel tokens of a batch's requests. `None` for sequences, whose requests always run to their end, since later
/// ones need their state.
pub(crate) struct BatchCancelTokens(Option<Arc<[CancelToken]>>);

impl BatchCancelTokens {
    pub(crate) fn of(plan: &ModelPlan, jobs: &[InferenceJob]) -> Self {
        Self((!plan.is_stateful).then(|| jobs.iter().map(|job| job.caller.cancel_token.clone()).collect()))
    }

    /// Arranges for `batch` to be stopped once every caller has cancelled.
    pub(crate) fn attach(&self, batch: &Batch) {
        if let Some(cancel_tokens) = self.0.clone() {
            batch.stop.request_when(move || cancel_tokens.iter().all(CancelToken::is_cancelled));
        }
    }
}

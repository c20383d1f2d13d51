use std::iter;

use nereid_backend::Instance;
use nereid_status::Result;
use nereid_tensor::Tensor;

use crate::Plan;
use crate::admit::admit;
use crate::batch::{assemble, respond, run_now};

/// A sample that every instance runs before it serves. It passes by the queue and the statistics.
#[derive(Clone, Debug)]
pub struct Warmup {
    pub name: String,
    /// One request, with a batch axis of 1 if the model has one.
    pub inputs: Vec<(String, Tensor)>,
    pub batch_size: usize,
    pub count: usize,
}

impl Warmup {
    pub(crate) fn run(&self, plan: &Plan, instance: &mut dyn Instance) -> Result<()> {
        self.attempt(plan, instance)
            .map_err(|error| error.about(format!("failed to run warmup sample '{}'", self.name)))
    }

    fn attempt(&self, plan: &Plan, instance: &mut dyn Instance) -> Result<()> {
        let work = admit(plan, self.inputs.clone(), &[])?;
        let has_shape_tensor = plan.inputs.iter().any(|input| input.tensor.is_shape);
        let limit = if has_shape_tensor { 1 } else { plan.max_batch_size.max(1) };
        let mut left = self.batch_size * self.count;
        while left > 0 {
            let rows = left.min(self.batch_size).min(limit);
            left -= rows;
            let executed = run_now(instance, assemble(plan, iter::repeat_n(&work, rows)))?;
            respond(plan, &work, executed.outputs)?;
        }
        Ok(())
    }
}

//! What two runs of one request may differ by.

use nereid_tensor::{DataType, Tensor};

use crate::Plan;

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    /// Two batches of one shape run the same kernels.
    SameShape,
    /// Other shapes get other kernels, and on a GPU those may compute FP32 in fewer bits.
    OtherShape,
    /// Far above the rounding of FP16 and INT8 kernels, for a model whose config asks for batches.
    Gross,
}

impl Rounding {
    /// For integers a tolerance is the share that may differ, as a near tie turns an argmax.
    pub(super) fn is_exceeded(self, plan: &Plan, expected: &Tensor, actual: &Tensor) -> bool {
        let tolerance = match (self, expected.datatype()) {
            (Self::SameShape, DataType::Fp64) => 1e-12,
            (Self::SameShape, DataType::Fp32) => 1e-5,
            (Self::SameShape, DataType::Fp16) => 1e-3,
            (Self::SameShape, DataType::Bf16) => 8e-3,
            (Self::SameShape, _) => 0.0,
            (Self::Gross, _) | (Self::OtherShape, DataType::Bf16) => 1e-1,
            (Self::OtherShape, datatype) if plan.on_gpu || datatype == DataType::Fp16 => 2e-2,
            (Self::OtherShape, _) => 1e-3,
        };
        match self {
            Self::SameShape => expected.differs_anywhere_from(actual, tolerance),
            Self::OtherShape | Self::Gross => expected.differs_from(actual, tolerance),
        }
    }
}

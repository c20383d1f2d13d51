//! How much the outputs of two runs of one request may differ through rounding.

use nereid_tensor::{DataType, Tensor};

use crate::ModelPlan;

/// How large a difference between two runs is put down to rounding.
#[derive(Clone, Copy)]
pub(super) enum RoundingToleranceLevel {
    /// The tightest tolerance, for two batches of one shape, which run the same kernels.
    SameShape,
    /// For batches of different shapes. They run different kernels, which on a GPU may compute FP32 in fewer bits.
    OtherShape,
    /// For a row with and without its padding. It is tighter than `OtherShape`, since failing it costs only time.
    Unpadded,
    /// The loosest tolerance, far above the rounding of FP16 and INT8 kernels, for a model whose config asks for
    /// batching.
    Loose,
}

impl RoundingToleranceLevel {
    /// Whether two tensors differ by more than this tolerance. For integers, it is the fraction of elements that may
    /// differ, since a near tie can flip an argmax.
    pub(super) fn is_exceeded(self, plan: &ModelPlan, expected: &Tensor, actual: &Tensor) -> bool {
        let tolerance = match (self, expected.datatype()) {
            (Self::SameShape, DataType::Fp64) => 1e-12,
            (Self::SameShape, DataType::Fp32) => 1e-5,
            (Self::SameShape, DataType::Fp16) => 1e-3,
            (Self::SameShape, DataType::Bf16) => 8e-3,
            (Self::SameShape, _) => 0.0,
            (Self::Unpadded, DataType::Fp16 | DataType::Bf16) => 2e-2,
            (Self::Unpadded, datatype) if !datatype.is_float() => 0.0,
            (Self::Unpadded, _) if plan.on_gpu => 2e-3,
            (Self::Unpadded, _) => 1e-4,
            (Self::Loose, _) | (Self::OtherShape, DataType::Bf16) => 1e-1,
            (Self::OtherShape, datatype) if plan.on_gpu || datatype == DataType::Fp16 => 2e-2,
            (Self::OtherShape, _) => 1e-3,
        };
        match self {
            Self::SameShape => expected.differs_anywhere_from(actual, tolerance),
            Self::OtherShape | Self::Unpadded | Self::Loose => expected.differs_from(actual, tolerance),
        }
    }
}

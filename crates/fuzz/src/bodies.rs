//! Fuzzes the JSON bodies that `nereid-wire` reads.

mod infer;
mod scalars;
mod tree;
mod untyped;

use crate::Target;

pub(crate) const TARGET: Target = Target {
    name: "bodies",
    parsers: &[
        infer::REQUEST,
        infer::ROUND_TRIP,
        infer::ENVELOPE,
        untyped::GENERATE,
        untyped::PREDICT,
        scalars::NUMBER,
        scalars::PARAMETERS,
        tree::SIZE,
    ],
};

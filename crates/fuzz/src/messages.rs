//! Fuzzes the binary messages that carry tensors.

mod frames;
mod grpc;
mod strings;

use crate::Target;

pub(crate) const TARGET: Target =
    Target { name: "messages", parsers: &[grpc::REQUEST, frames::STREAM, frames::MESSAGE, strings::TENSOR] };

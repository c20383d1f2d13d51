//! Fuzz targets: the properties that each parser must have for any input. A [`Target`] panics if an input violates one.
//!
//! `tests/seeded.rs` gives each target a fixed run of mutations, and the crate in `fuzz/` puts it under libFuzzer.
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

mod allocation;
mod bodies;
mod files;
mod messages;
mod oracle;
mod scratch;

// Parsers that are private to their crates. Compiling their sources here spares the fuzzer tonic and the engine.
#[path = "../../backend-torch/src/call_spec.rs"]
mod call_spec;
#[expect(dead_code, reason = "only frames are fuzzed, and not the passing of sockets")]
#[path = "../../backend-worker/src/channel.rs"]
mod channel;
#[allow(dead_code)]
#[path = "../../grpc/src/message.rs"]
mod grpc_message;
#[allow(dead_code, unreachable_pub)]
#[path = "../../backend-worker/src/metrics.rs"]
mod metrics;
#[allow(dead_code)]
#[path = "../../backend-torch/src/naming.rs"]
mod naming;
#[allow(dead_code)]
#[path = "../../backend-torch/src/package.rs"]
mod package;
#[path = "../../backend-worker/src/payload.rs"]
mod payload;
#[allow(dead_code, unreachable_pub)]
#[path = "../../backend-worker/src/message.rs"]
mod worker_message;

#[allow(clippy::all, dead_code, unreachable_pub, reason = "generated")]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/inference.rs"));
}

use metrics::MetricKind;

pub const TARGETS: [Target; 3] = [bodies::TARGET, messages::TARGET, files::TARGET];

/// A fuzz target: a group of related parsers. An input's first byte chooses which of them gets the rest.
pub struct Target {
    pub name: &'static str,
    parsers: &'static [ParserCheck],
}

/// One parser's property check and seed inputs.
struct ParserCheck {
    /// Runs the parser, panics if a property is violated, and returns whether the input was accepted.
    check: fn(&[u8]) -> bool,
    /// Returns valid inputs to start mutating from.
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Checks one input, and returns whether its parser accepted it.
    pub fn check(&self, input: &[u8]) -> bool {
        let Some((&choice, rest)) = input.split_first() else { return false };
        (self.parsers[usize::from(choice) % self.parsers.len()].check)(rest)
    }

    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let of = |(choice, parser): (u8, &ParserCheck)| {
            (parser.seeds)().into_iter().map(move |seed| [&[choice], &seed[..]].concat())
        };
        (0..).zip(self.parsers).flat_map(of).collect()
    }
}

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|&seed| seed.into()).collect()
}

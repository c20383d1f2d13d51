//! The inference messages, as `nereid-grpc` generates them.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let protos = protox::compile(["grpc_service.proto"], ["../../proto"])?;
    Ok(prost_build::Config::new().bytes(["."]).compile_fds(protos)?)
}

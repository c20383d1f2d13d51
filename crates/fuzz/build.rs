//! Generates the gRPC inference messages, in the same way as `nereid-grpc`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let protos = protox::compile(["grpc_service.proto"], ["../../proto"])?;
    Ok(prost_build::Config::new().bytes(["."]).compile_fds(protos)?)
}

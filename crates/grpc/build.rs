//! Compiles the protos without `protoc`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let mut compiler = protox::Compiler::new(["../../proto"])?;
    compiler.include_imports(true).open_files(["grpc_service.proto", "health.proto", "trtis.proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    // With `Bytes` fields, a decoded tensor is a slice of its message and not a copy.
    Ok(prost_build::Config::new()
        .bytes(["."])
        .include_file("generated.rs")
        .compile_fds(compiler.file_descriptor_set())?)
}

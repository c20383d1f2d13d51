//! Serves GGUF language models on llama.cpp, with the tensors of Triton's vLLM backend.
//!
//! llama.cpp tokenizes and computes logits. The scheduler in `nereid-sched` chooses each step's tokens, and this crate
//! samples, enforces grammars and turns tokens into text. Chat templates are applied before a prompt gets here.

mod choice;
mod context;
mod decode_loop;
mod ffi;
mod generation;
mod grammar;
mod instance;
mod model;
mod open;
mod request;
mod runtime;
mod sampler;
mod sampling_params;
mod text_stream;
mod vocabulary;

pub use open::{Options, open};
pub use runtime::{load_runtime, quantize};

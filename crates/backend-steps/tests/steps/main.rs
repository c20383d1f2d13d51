//! The built-in steps, run without an engine. Every expected value is worked out by hand.

mod classifier;
mod entities;
mod harness;
mod images;
mod pooling;
mod tokenizer;

//! The built-in steps, run without an engine. Every expected value is worked out by hand.

mod answers;
mod classifier;
mod detector;
mod entities;
mod harness;
mod images;
mod pooling;
mod tokenizer;

//! The engine's behaviour, as scenarios on real threads. Each fake instance stalls in every batch until the test ends
//! that batch, so a test decides the order of events and never sleeps.
#![allow(clippy::unwrap_used)]

mod ensembles;
mod hangs;
mod harness;
mod parts;
mod queues;

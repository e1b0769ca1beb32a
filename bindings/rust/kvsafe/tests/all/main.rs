//! One binary for every test, since each costs a link.

#[path = "../../examples/bench_tokens/executor.rs"]
mod executor;
mod support;
mod toy;

mod callbacks;
mod gpu;
mod leaks;
mod memory;
mod misuse;
mod nodes;
mod pools;
mod real_model;
mod requests;
mod transfers;

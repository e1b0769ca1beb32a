//! Raw declarations of libkvsafe's C ABI. `kvsafe.h` is their reference, and the `kvsafe` crate is
//! their safe form.
//!
//! A struct that starts with `struct_size` may grow. Begin with its `default()`, which is zero but
//! for that size, and then set the fields that you need.

#![allow(non_camel_case_types)]

mod constants;
mod functions;
mod types;

pub use constants::*;
pub use functions::*;
pub use types::*;

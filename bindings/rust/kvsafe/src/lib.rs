//! Safe disaggregated LLM inference, over libkvsafe's C ABI.
//!
//! The *serving layer* turns prompts into tokens: start at [`DecodeNode`] and [`Request`]. The *KV
//! layer* guards and moves the pages of an engine's own cache: start at [`Pool`] and [`Endpoint`].
//! Names follow `kvsafe.h`, which is the reference for every limit and default.
//!
//! ```
//! use kvsafe::{DecodeNode, NodeOptions, Outcome, RequestOptions, Tokenizer};
//!
//! # let model = match std::env::var("KVSAFE_TEST_MODEL") {
//! #     Ok(folder) => folder,
//! #     Err(_) => return Ok(eprintln!("skipped: KVSAFE_TEST_MODEL is not set")),
//! # };
//! let tokenizer = Tokenizer::open(&model)?;
//! let node = DecodeNode::open(&model, &NodeOptions::new().tokenizer(&tokenizer))?;
//! let mut request = node.submit_text("Once upon a time", &RequestOptions::new().max_tokens(4))?;
//! while let Some(Ok(token)) = request.next() {
//!     print!("{}", token.text);
//! }
//! match request.wait() {
//!     Outcome::Finished(report) => println!(" ({})", report.reason),
//!     Outcome::Rejected(error, _) => panic!("never started: {error}"),
//!     Outcome::Failed(error, _) | Outcome::Cancelled(error, _) => panic!("cut short: {error}"),
//! }
//! # Ok::<(), kvsafe::Error>(())
//! ```
//!
//! - Every object releases itself when dropped, in any order. None borrows another, so all can be
//!   moved into threads and tasks.
//! - Only methods that say "Blocks" can take long. Others at most wait their turn on a node's
//!   thread.
//! - Async methods work on any executor. One thread serves all the tasks of a node or a pool.
//! - An option that is left out has its default. A count of zero, which would mean the default in
//!   C, is an error, and a duration is rounded up to whole milliseconds.

#![warn(missing_docs, missing_debug_implementations, unreachable_pub, unsafe_op_in_unsafe_fn)]

use kvsafe_sys as sys;

// What both layers rest on.
mod device;
mod error;
mod ffi;
mod handle;
mod layout;
mod library;
mod log;
mod mailbox;
mod memory;
mod network;
mod operation;
mod outcome;
mod plane;
mod queue;
mod reports;
mod router;
mod scope;
mod settings;

// The serving layer.
mod node;
mod node_event;
mod node_options;
mod preflight;
mod request;
mod request_options;
mod runner;
mod step;
mod tokenizer;
mod watcher;

// The KV layer.
mod batch;
mod endpoint;
mod lease;
mod pin;
mod pool;
mod region;
mod route;
mod rows;
mod seal;
mod ticket;
mod transfer;

pub use batch::Batch;
pub use device::{Device, Stream};
pub use endpoint::{Endpoint, EndpointConfig};
pub use error::{Code, Error, Result};
pub use layout::{Group, Layout};
pub use lease::{Lease, NO_PAGE};
pub use library::{check_feature, version, version_number};
pub use log::Level;
pub use memory::Memory;
pub use network::{generate_key, Network, Transport};
pub use node::{DecodeNode, Node, PrefillId, PrefillNode};
pub use node_event::NodeEvent;
pub use node_options::{NodeOptions, Quota};
pub use operation::{Canceller, Verification};
pub use outcome::{Outcome, Phase, Progress, Report};
pub use pin::{ReadPin, ReceivePin, WritePin};
pub use plane::{Dtype, Plane, PlaneView};
pub use pool::{Pool, PoolConfig};
pub use preflight::{Check, Preflight, PreflightOptions};
pub use region::Region;
pub use reports::{EndpointInfo, Health, Load, NodeInfo, Plan, PoolInfo, Stats};
pub use request::{Request, Token};
pub use request_options::{Bias, RequestOptions, Stops};
pub use route::{routes, Route};
pub use rows::{Row, StepError, Tables};
pub use runner::{Runner, RunnerConfig, RunnerSetup};
pub use scope::Scope;
pub use seal::{Seal, Sealing};
pub use step::{Sequence, Step};
pub use ticket::Ticket;
pub use tokenizer::{EncodeOptions, Tokenizer};
pub use transfer::{Offer, Pull, TransferOptions};

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

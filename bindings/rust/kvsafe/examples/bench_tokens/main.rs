//! Measures the time that the safe crate adds to each token, over the same work through the C ABI.
//!
//!     cargo run --release --example bench_tokens [-- --quick]
//!
//! The model does nothing. Each row is a JSON line, with the nanoseconds per token of each run:
//!
//! - `queued`: the time to read tokens that are all in the queue already, so that no other thread's
//!   work can hide the reader's.
//! - `live`: the processor time of the whole process while the tokens are made and read. That
//!   counts the runner's binding too, and every thread that has to be woken.

mod executor;
mod raw;
mod safe;

use std::os::raw::{c_int, c_long};
use std::time::{Duration, Instant};

const VOCAB_SIZE: u32 = 4;
/// Large, so that checking page tables costs little.
const PAGE_TOKENS: u32 = 4096;
const CONTEXT_TOKENS: u64 = 1 << 16;
const POOL_TOKENS: u64 = 1 << 18;

/// One way to do the work.
trait Side {
    fn submit(&mut self, streams: u64, tokens_each: u64);
    fn has_active_requests(&self) -> bool;
    /// Reads every stream to its finish, and counts the tokens.
    fn read(&mut self) -> u64;
}

type Measure = fn(&mut dyn Side, u64, u64) -> Duration;

fn queued(side: &mut dyn Side, streams: u64, tokens: u64) -> Duration {
    side.submit(streams, tokens / streams);
    while side.has_active_requests() {
        std::thread::sleep(Duration::from_millis(2));
    }
    let start = Instant::now();
    assert_eq!(side.read(), tokens);
    start.elapsed()
}

fn live(side: &mut dyn Side, streams: u64, tokens: u64) -> Duration {
    let start = processor_time();
    side.submit(streams, tokens / streams);
    assert_eq!(side.read(), tokens);
    processor_time() - start
}

fn processor_time() -> Duration {
    extern "C" {
        fn clock_gettime(clock: c_int, time: *mut [c_long; 2]) -> c_int;
    }
    const CLOCK_PROCESS_CPUTIME_ID: c_int = 2;
    let mut time = [0; 2];
    assert_eq!(unsafe { clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time[0] as u64, time[1] as u32)
}

fn main() {
    let (runs, tokens) = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => (15, 1 << 13),
        [flag] if flag == "--quick" => (2, 1 << 8),
        _ => {
            eprintln!("usage: bench_tokens [--quick]");
            std::process::exit(2);
        }
    };
    let rows: [(&str, Measure, u64); 3] =
        [("queued", queued, 16), ("live, 1 stream", live, 1), ("live, 16 streams", live, 16)];
    for (row, measure, streams) in rows {
        for (style, is_async) in [("blocking", false), ("async", true)] {
            let (mut raw, mut ours) = (raw::Raw::new(), safe::Safe::new(is_async));
            let mut sides: [(&mut dyn Side, Vec<f64>); 2] =
                [(&mut raw, vec![]), (&mut ours, vec![])];
            // The first run warms up, and the sides take turns to go first.
            for run in 0..=runs {
                for index in [run % 2, 1 - run % 2] {
                    let (side, times) = &mut sides[index];
                    let time = measure(*side, streams, tokens);
                    times.push((time.as_nanos() as f64 / tokens as f64).round());
                }
            }
            let (raw_ns, ours_ns) = (&sides[0].1[1..], &sides[1].1[1..]);
            println!(
                r#"{{"name": "{style}, {row}", "raw_ns": {raw_ns:?}, "ours_ns": {ours_ns:?}}}"#
            );
        }
    }
}

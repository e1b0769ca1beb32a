//! Runs on the double of the CUDA driver.

use std::ffi::CString;
use std::os::raw::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{env, thread};

use kvsafe::*;

use crate::support::*;
use crate::toy;

extern "C" {
    fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

fn driver_function(name: &str) -> *mut c_void {
    const RTLD_NOW: c_int = 2;
    let (file, name) = (CString::new("libcuda.so.1").unwrap(), CString::new(name).unwrap());
    let function = unsafe { dlsym(dlopen(file.as_ptr(), RTLD_NOW), name.as_ptr()) };
    assert!(!function.is_null(), "{name:?}");
    function
}

/// Every argument that these calls take fits a register.
macro_rules! cuda {
    ($name:ident($($argument:expr),*)) => {{
        type Function = unsafe extern "C" fn($(cuda!(@word $argument)),*) -> c_int;
        let function: Function = unsafe { std::mem::transmute(driver_function(stringify!($name))) };
        assert_eq!(unsafe { function($($argument),*) }, 0, stringify!($name));
    }};
    (@word $argument:expr) => { usize };
}

fn out(place: &mut usize) -> usize {
    place as *mut usize as usize
}

fn allocate(size_bytes: usize) -> usize {
    let mut address = 0;
    cuda!(cuMemAlloc_v2(out(&mut address), size_bytes));
    address
}

fn on_gpu(name: &str, body: fn(Pool, &Fate, Stream, &Fate)) {
    let doubles = match prerequisite("KVSAFE_TEST_DOUBLES", "libcuda.so.1") {
        Some(folder) => folder,
        None => return,
    };
    let rest = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let path = env::join_paths([doubles].into_iter().chain(env::split_paths(&rest))).unwrap();
    let prepare = |command: &mut std::process::Command| {
        command.env("LD_LIBRARY_PATH", path);
    };
    in_own_process(name, prepare, || {
        let (mut context, mut stream) = (0, 0);
        cuda!(cuInit(0));
        cuda!(cuDevicePrimaryCtxRetain(out(&mut context), 0));
        cuda!(cuCtxSetCurrent(context));
        cuda!(cuStreamCreate(out(&mut stream), 1));
        let (memory_fate, stream_fate, gpu) = (Fate::default(), Fate::default(), Device::Cuda(0));
        let stream = unsafe { Stream::from_raw(stream as _, stream_fate.witness()) };
        let pool = {
            let base = allocate(512) as _;
            let memory = unsafe { Memory::from_raw_parts(base, 512, gpu, memory_fate.witness()) };
            let layout = Layout::new([toy::plane().adopt(&memory, 0)]).page_count(8);
            Pool::new(&PoolConfig::new("toy", layout, 64).device(gpu)).unwrap()
        };
        body(pool, &memory_fate, stream, &stream_fate);
    });
}

#[test]
fn a_batch_checks_tables_on_the_device() {
    on_gpu("gpu::a_batch_checks_tables_on_the_device", |pool, memory, stream, stream_fate| {
        let lease = pool.claim(&[1; 32], None).unwrap();
        lease.pin_write(Region::ALL, Some(&stream)).unwrap().commit().unwrap();
        let (own, tables) = (lease.pages(0).unwrap(), allocate(16));
        let right_then_swapped = [own[0], own[1], own[1], own[0]];
        let raw_stream = stream.as_raw() as usize;
        cuda!(cuMemcpyAsync(tables, right_then_swapped.as_ptr() as usize, 16, raw_stream));

        let mut batch = Batch::new(&pool, 2).unwrap();
        batch.begin(&[Row::new(&lease, 32, 0); 2], Some(&stream)).unwrap();
        unsafe { batch.check(0, tables as _, 2, Some(&stream)) }.unwrap();
        let outcome = block_on(batch.end().unwrap().wait_async());
        assert_fails(outcome.into_result(), Code::OWNERSHIP, "");
        assert_eq!(batch.take_verdicts().unwrap(), [Code::OK, Code::OWNERSHIP]);

        batch.begin(&[Row::new(&lease, 32, 0)], Some(&stream)).unwrap();
        drop((pool, lease, stream));
        assert!(!memory.is_dropped() && !stream_fate.is_dropped());
        drop(batch);
        assert!(memory.is_dropped() && stream_fate.is_dropped());
    });
}

#[test]
fn memory_outlasts_work_that_has_no_handle_left() {
    on_gpu("gpu::memory_outlasts_work_that_has_no_handle_left", |pool, memory, stream, _| {
        static GATE: AtomicU32 = AtomicU32::new(0);
        let gate = &GATE as *const AtomicU32 as usize;
        cuda!(cuStreamWaitValue32_v2(stream.as_raw() as usize, gate, 1, 0));
        let lease = pool.claim(&[1; 20], None).unwrap();
        lease.pin_write(Region::ALL, Some(&stream)).unwrap().commit().unwrap();
        let mut sealing = lease.seal(Region::ALL, Some(&stream)).unwrap();
        assert!(!sealing.is_ready());

        let dropping = thread::spawn(move || drop((sealing, lease, pool)));
        thread::sleep(std::time::Duration::from_millis(50));
        assert!(!memory.is_dropped());
        GATE.store(1, SeqCst);
        dropping.join().unwrap();
        assert!(memory.is_dropped());
    });
}

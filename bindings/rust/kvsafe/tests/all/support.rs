use std::fmt::Debug;
use std::future::Future;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use kvsafe::{Code, Device, Error, Memory, Network};

/// Only a test that has gone wrong waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn block_on<F: Future>(future: F) -> F::Output {
    crate::executor::run_all([future]).remove(0)
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, Error>, code: Code, words: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.message().contains(words), "{error:?}");
}

/// The folder that a variable names, if it holds `file`. Otherwise the test is skipped, or in CI
/// fails.
pub fn prerequisite(variable: &str, file: &str) -> Option<PathBuf> {
    let folder = env::var_os(variable).map(PathBuf::from).filter(|it| it.join(file).exists());
    if folder.is_none() {
        let why = format!("{variable} does not name a folder with {file}");
        assert!(env::var_os("CI").is_none(), "{why}");
        // Unlike eprintln!, this is not captured.
        let line = format!("skipped: {why}\n");
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    }
    folder
}

pub fn model() -> Option<PathBuf> {
    prerequisite("KVSAFE_TEST_MODEL", "tokenizer.json")
}

/// Runs `body` in a process where the test `name` is the only one.
pub fn in_own_process(name: &str, prepare: impl FnOnce(&mut Command), body: impl FnOnce()) {
    if env::var_os("KVSAFE_TEST_IS_CHILD").is_some() {
        return body();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    // With more threads, the harness would allocate while the test runs.
    command.args([name, "--exact", "--nocapture", "--test-threads=1"]);
    prepare(command.env("KVSAFE_TEST_IS_CHILD", "1"));
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
}

/// A temporary folder with a cluster key.
pub struct Cluster(PathBuf);

impl Cluster {
    pub fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("{}-{}", std::process::id(), COUNT.fetch_add(1, SeqCst));
        let cluster = Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
        let _ = fs::remove_dir_all(&cluster.0);
        fs::create_dir_all(&cluster.0).unwrap();
        kvsafe::generate_key(cluster.key_file()).unwrap();
        cluster
    }

    pub fn key_file(&self) -> PathBuf {
        self.0.join("key")
    }

    pub fn dialling(&self) -> Network {
        Network::new(self.key_file()).transfer_threads(1)
    }

    pub fn listening(&self) -> Network {
        self.dialling().listen("127.0.0.1:0")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Tells whether the witness that it made has been dropped.
#[derive(Clone, Default)]
pub struct Fate(Arc<AtomicBool>);

pub struct Witness(Fate);

impl Fate {
    pub fn witness(&self) -> Witness {
        Witness(self.clone())
    }

    pub fn is_dropped(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Zeroed floats, which hold a witness.
    pub fn memory(&self, count: usize) -> Memory {
        let mut floats = vec![0f32; count];
        let base = floats.as_mut_ptr().cast();
        unsafe { Memory::from_raw_parts(base, count * 4, Device::Cpu, (floats, self.witness())) }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        (self.0).0.store(true, SeqCst);
    }
}

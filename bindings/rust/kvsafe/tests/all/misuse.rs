//! Compiles the files in `tests/misuse`. Each must give exactly the errors that its `//~` comments
//! name, on their lines: a `compile_fail` doc test would pass on any error at all.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// Gives the errors, as "file:line:column: error[code]: message".
fn check(source: &Path, name: &str, folder: &Path, uses: &[&str]) -> Vec<String> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    rustc.args(["--edition=2021", "--crate-type=lib", "--emit=metadata", "--error-format=short"]);
    rustc.args(["--crate-name", name]).arg("--out-dir").arg(folder).arg("-L").arg(folder);
    let output = rustc.args(uses.iter().flat_map(|it| ["--extern", it])).arg(source).output();
    let printed = String::from_utf8(output.unwrap().stderr).unwrap();
    printed.lines().filter(|line| line.contains(": error")).map(String::from).collect()
}

#[test]
fn misuse_does_not_compile() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    let none: [&str; 0] = [];
    assert_eq!(check(&root.join("../kvsafe-sys/src/lib.rs"), "kvsafe_sys", &folder, &[]), none);
    assert_eq!(check(&root.join("src/lib.rs"), "kvsafe", &folder, &["kvsafe_sys"]), none);

    // One file for each of the compiler's passes, since an error in one stops the next.
    for name in ["traits", "types", "matches", "ownership", "lints"] {
        let source = root.join(format!("tests/misuse/{name}.rs"));
        let mut errors = check(&source, name, &folder, &["kvsafe", "kvsafe_sys"]);
        for (number, line) in (1..).zip(fs::read_to_string(&source).unwrap().lines()) {
            if let Some((_, words)) = line.split_once("//~ ") {
                let (place, before) = (format!("{name}.rs:{number}:"), errors.len());
                errors.retain(|error| {
                    !(error.contains(&place) && words.split(' ').all(|word| error.contains(word)))
                });
                assert!(errors.len() < before, "{place} no error with {words}, but {errors:#?}");
            }
        }
        assert_eq!(errors, none);
    }
}

#[test]
fn handles_and_futures_can_move_between_threads() {
    use kvsafe::*;

    fn shared<T: Send + Sync + 'static>() {}
    shared::<(DecodeNode, PrefillNode, Request, Canceller, Preflight, Tokenizer, Scope, Error)>();
    shared::<(Pool, Lease, ReadPin, WritePin, ReceivePin, Sealing, Seal, Batch, Verification)>();
    shared::<(Endpoint, Offer, Pull, Ticket, Memory, Stream, PlaneView, Outcome, StepError)>();
    shared::<(NodeOptions, RequestOptions, RunnerConfig, PoolConfig, EndpointConfig)>();
    shared::<(Bias, Stops, Quota, Network, Layout, Region, PreflightOptions, EncodeOptions)>();
    shared::<(TransferOptions, Row, Tables, Sequence, RunnerSetup, Token, NodeEvent, Check)>();

    fn spawn<F: std::future::Future + Send + 'static>(future: F) -> F::Output {
        crate::support::block_on(future)
    }
    let node = crate::toy::node();
    let token = spawn(async move {
        let mut request = node.submit(&[1], &RequestOptions::new().max_tokens(1))?;
        request.wait_accepted_async().await?;
        request.wait_async().await.into_result()?;
        request.next_async().await.unwrap()
    });
    assert_eq!([token.unwrap().id], crate::toy::reply(&[1], 1)[..]);
}

#[test]
fn the_safe_crate_uses_every_function_and_field() {
    let read = |folder: &str| -> String {
        let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
    };
    let words = |text: &str| -> Vec<String> {
        let code = text.lines().filter(|line| !line.trim().starts_with("//"));
        let words = code.flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && it != '_'));
        words.map(String::from).collect()
    };
    let (raw, safe) = (read("../kvsafe-sys/src"), words(&read("src")));
    let safe: std::collections::HashSet<_> = safe.into_iter().collect();
    let declared = raw.lines().filter_map(|line| line.strip_prefix("    pub "));
    let mut unused: Vec<_> =
        declared.map(|rest| words(rest.trim_start_matches("fn ")).remove(0)).collect();
    unused.retain(|name| !safe.contains(name));
    unused.sort();
    unused.dedup();
    assert_eq!(unused, ["event_user_data", "struct_size"]);
}

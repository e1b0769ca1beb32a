//! Finds the installed library with pkg-config.

use std::env;
use std::process::{exit, Command};

fn main() {
    for name in ["", "_PATH", "_LIBDIR", "_SYSROOT_DIR"] {
        println!("cargo:rerun-if-env-changed=PKG_CONFIG{name}");
    }
    println!("cargo:rerun-if-changed={}/kvsafe.pc", pkg_config("--variable=pcfiledir").join(" "));
    for flag in pkg_config("--libs") {
        if let Some(folder) = flag.strip_prefix("-L") {
            println!("cargo:rustc-link-search=native={folder}");
        } else if let Some(library) = flag.strip_prefix("-l") {
            println!("cargo:rustc-link-lib=dylib={library}");
        }
    }
    // A dependent's build script gets this as DEP_KVSAFE_INCLUDE.
    let include = pkg_config("--variable=includedir").join(" ");
    println!("cargo:include={include}");
    println!("cargo:rustc-env=KVSAFE_INCLUDE={include}");
}

fn pkg_config(query: &str) -> Vec<String> {
    let program = env::var("PKG_CONFIG").unwrap_or_else(|_| "pkg-config".into());
    // A patch release adds nothing to the ABI.
    let (major, minor) = (env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"));
    let wanted = format!("kvsafe >= {major}.{minor}");
    let why = match Command::new(&program).args(["--print-errors", query, &wanted]).output() {
        Ok(output) if output.status.success() => {
            return split_words(&String::from_utf8_lossy(&output.stdout));
        }
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => format!("cannot run {program}: {error}"),
    };
    eprintln!("{why}");
    eprintln!("Install pkg-config and lib{wanted}, and add kvsafe.pc's folder to PKG_CONFIG_PATH.");
    exit(1);
}

/// pkg-config puts a backslash before a space that is part of a path.
fn split_words(line: &str) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    let mut characters = line.trim().chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            ' ' => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words
}

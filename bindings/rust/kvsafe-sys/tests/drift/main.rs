//! Compares this crate with the installed header, in both directions: the declarations as text, and
//! the values and layouts as each language's compiler sees them.

mod header;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

#[derive(Default)]
pub struct Declarations {
    /// Functions, aliases, structs and numbered fields, in Rust.
    items: Vec<String>,
    constants: Vec<String>,
    /// With the names of their fields.
    structs: Vec<(String, Vec<String>)>,
}

impl Declarations {
    fn add_struct(&mut self, name: &str, fields: impl Iterator<Item = String>) {
        let mut names = Vec::new();
        for (index, field) in fields.enumerate() {
            self.items.push(format!("{name} field {index} is {field}"));
            names.push(field.split(':').next().unwrap().into());
        }
        self.structs.push((name.into(), names));
    }

    fn lines(&self) -> BTreeSet<String> {
        let constants = self.constants.iter().map(|name| format!("const {name}"));
        self.items.iter().cloned().chain(constants).collect()
    }
}

/// From the first `open` to the last `close`.
fn between(text: &str, open: char, close: char) -> &str {
    &text[text.find(open).unwrap() + 1..text.rfind(close).unwrap()]
}

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn parse_crate() -> Declarations {
    let mut found = Declarations::default();
    for file in fs::read_dir(source_folder()).unwrap() {
        let source = fs::read_to_string(file.unwrap().path()).unwrap();
        let code = source.lines().filter(|line| !line.trim().starts_with("//"));
        let code = code.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        let code =
            code.replace("( ", "(").replace(", )", ")").replace("< ", "<").replace(", >", ">");
        let mut items = code.split("pub ").skip(1).peekable();
        while let Some(item) = items.next() {
            let name = item.split([' ', ':']).nth(1).unwrap();
            match item.split(' ').next().unwrap() {
                "use" => {}
                "const" => found.constants.push(name.into()),
                "fn" | "type" => found.items.push(item.split(';').next().unwrap().into()),
                "struct" => {
                    let is_field = |item: &&str| item.split(' ').next().unwrap().ends_with(':');
                    let fields = std::iter::from_fn(|| items.next_if(is_field));
                    let field = |it: &str| {
                        it.split('}').next().unwrap().trim_end_matches([',', ' ']).into()
                    };
                    found.add_struct(name, fields.map(field));
                }
                _ => panic!("this test cannot read: pub {item}"),
            }
        }
    }
    found
}

/// Compiles and runs a program, and gives the lines that it prints.
fn run(compiler: &mut Command, file_name: &str, source: &str) -> BTreeSet<String> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file_name);
    let program = file.with_extension("out");
    fs::write(&file, source).unwrap();
    assert!(compiler.arg(&file).arg("-o").arg(&program).status().unwrap().success());
    let output = Command::new(program).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

/// A program's statements that print every value, size, alignment and offset, through four macros.
fn measurements(declared: &Declarations, bang: &str) -> String {
    let mut lines: Vec<_> =
        declared.constants.iter().map(|it| format!("VALUE{bang}({it});")).collect();
    for (name, fields) in &declared.structs {
        lines.push(format!("SIZE{bang}({name}); ALIGNMENT{bang}({name});"));
        lines.extend(fields.iter().map(|field| format!("OFFSET{bang}({name}, {field});")));
    }
    lines.join("\n")
}

fn measure_header(header: &str, file_name: &str) -> BTreeSet<String> {
    let body = measurements(&header::parse(header), "");
    let source = format!(
        r#"{header}
        #include <stdio.h>
        #define VALUE(name) printf(#name " = %lld\n", (long long)name)
        #define SIZE(name) printf(#name " has size %zu\n", sizeof(name))
        #define ALIGNMENT(name) printf(#name " has alignment %zu\n", _Alignof(name))
        #define OFFSET(name, field) printf(#name "." #field " is at %zu\n", offsetof(name, field))
        int main(void) {{ {body} }}"#
    );
    run(&mut Command::new("cc"), file_name, &source)
}

fn measure_crate() -> BTreeSet<String> {
    let (folder, body) = (source_folder(), measurements(&parse_crate(), "!"));
    let (constants, types) = (folder.join("constants.rs"), folder.join("types.rs"));
    let source = format!(
        r#"#![allow(warnings)]
        #[path = {constants:?}] mod constants;
        #[path = {types:?}] mod types;
        use {{constants::*, types::*, std::mem::*}};
        fn show(what: &str, number: i128) {{ println!("{{what}} {{number}}") }}
        macro_rules! show {{
            ($($word:expr),*; $it:expr) => {{ show(concat!($($word),*), $it as i128) }}
        }}
        macro_rules! VALUE {{ ($it:ident) => {{ show!(stringify!($it), " ="; $it) }} }}
        macro_rules! SIZE {{
            ($it:ty) => {{ show!(stringify!($it), " has size"; size_of::<$it>()) }}
        }}
        macro_rules! ALIGNMENT {{
            ($it:ty) => {{ show!(stringify!($it), " has alignment"; align_of::<$it>()) }}
        }}
        macro_rules! OFFSET {{ ($it:ty, $field:ident) => {{{{
            let value = <$it>::default();
            let offset = &value.$field as *const _ as usize - &value as *const _ as usize;
            show!(stringify!($it), ".", stringify!($field), " is at"; offset)
        }}}} }}
        fn main() {{ {body} }}"#
    );
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    run(rustc.arg("--edition=2021"), "measure_crate.rs", &source)
}

fn differences(header: &BTreeSet<String>, ours: &BTreeSet<String>) -> String {
    let missing = header.difference(ours).map(|line| format!("only the header has: {line}\n"));
    let extra = ours.difference(header).map(|line| format!("only the crate has: {line}\n"));
    missing.chain(extra).collect()
}

fn installed_header() -> String {
    fs::read_to_string(concat!(env!("KVSAFE_INCLUDE"), "/kvsafe.h")).unwrap()
}

#[test]
fn declarations_match_the_header() {
    let (header, ours) = (installed_header(), parse_crate().lines());
    let drift = |header: &str| differences(&header::parse(header).lines(), &ours);
    assert!(drift(&header).is_empty(), "{}", drift(&header));

    let version = "KVSAFE_API const char* kvsafe_version(void);";
    for (from, to, expected) in [
        (version, "", "crate has: fn kvsafe_version() -> *const c_char"),
        (
            version,
            "KVSAFE_API void kvsafe_new(int* fd);",
            "header has: fn kvsafe_new(fd: *mut c_int)",
        ),
        ("int32_t timeout_ms", "uint32_t timeout_ms", "header has: fn kvsafe_queue_poll("),
        ("uint32_t level,", "uint64_t level,", "header has: type kvsafe_log_sink"),
        ("float logprob;", "uint32_t logprob;", "is logprob: u32"),
        ("} kvsafe_quota;", "void* more; } kvsafe_quota;", "header has: kvsafe_quota field"),
        ("KVSAFE_STOP = 1,", "KVSAFE_STOP = 1, KVSAFE_NEW,", "header has: const KVSAFE_NEW"),
        ("#define KVSAFE_NO_PAGE", "#undef", "crate has: const KVSAFE_NO_PAGE"),
    ] {
        assert!(drift(&header.replace(from, to)).contains(expected), "unnoticed: {expected}");
    }
}

#[test]
fn values_and_layouts_match_the_header() {
    let (header, ours) = (installed_header(), measure_crate());
    let drift = differences(&measure_header(&header, "measure_header.c"), &ours);
    assert!(drift.is_empty(), "{drift}");

    let changed = format!("#pragma pack(4)\n{}", header.replace("_STOP = 1", "_STOP = 3"));
    let drift = differences(&measure_header(&changed, "measure_changed.c"), &ours);
    assert!(drift.contains("header has: KVSAFE_STOP = 3"), "{drift}");
    assert!(drift.contains("header has: kvsafe_queue has alignment 4"), "{drift}");
}

#[test]
fn the_crate_has_the_version_of_the_header() {
    use kvsafe_sys::{KVSAFE_VERSION_MAJOR, KVSAFE_VERSION_MINOR, KVSAFE_VERSION_PATCH};

    let header = format!("{KVSAFE_VERSION_MAJOR}.{KVSAFE_VERSION_MINOR}.{KVSAFE_VERSION_PATCH}");
    assert_eq!(env!("CARGO_PKG_VERSION"), header);
}

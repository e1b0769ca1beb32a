//! Reads `kvsafe.h`, and says what each of its declarations must be in Rust.

use crate::{between, Declarations};

pub fn parse(header: &str) -> Declarations {
    let mut found = Declarations::default();
    let mut code = String::new();
    for line in without_comments(header).replace("\\\n", "").lines().map(str::trim) {
        let macro_name = line.strip_prefix("#define ").and_then(|rest| rest.split(' ').next());
        match macro_name {
            Some("KVSAFE_H" | "KVSAFE_API") => {}
            Some(name) => found.constants.push(name.into()),
            None if line.starts_with('#') || ["extern \"C\" {", "}"].contains(&line) => {}
            None => code = code + line + " ",
        }
    }
    for statement in split_outside_brackets(&code, ';') {
        if let Some(function) = statement.strip_prefix("KVSAFE_API ") {
            let (name, signature) = signature(function);
            found.items.push(format!("fn {name}{signature}"));
        } else if let Some(rest) = statement.strip_prefix("typedef struct ") {
            let fields = split_outside_brackets(between(rest, '{', '}'), ';');
            found.add_struct(rest.split(' ').next().unwrap(), fields.into_iter().map(variable));
        } else if let Some(alias) = statement.strip_prefix("typedef ") {
            found.items.push(format!("type {}", variable(alias).replacen(':', " =", 1)));
        } else if statement.starts_with("enum {") {
            let members = split_outside_brackets(between(statement, '{', '}'), ',');
            found.constants.extend(members.iter().map(|it| it.split(' ').next().unwrap().into()));
        } else {
            panic!("this test cannot read: {statement}");
        }
    }
    found
}

fn without_comments(text: &str) -> String {
    let mut parts = text.split("/*");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |all, part| all + part.split_once("*/").unwrap().1)
}

fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let mut depth = 0;
    let parts = text.split(|character| {
        depth += i32::from("({".contains(character)) - i32::from(")}".contains(character));
        character == separator && depth == 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).collect()
}

/// Turns `TYPE name(PARAMETERS)` into its name, and `(parameters) -> type`.
fn signature(function: &str) -> (String, String) {
    let head = variable(function.split('(').next().unwrap());
    let (name, result) = head.split_once(": ").unwrap();
    let parameters = split_outside_brackets(between(function, '(', ')'), ',');
    let parameters: Vec<_> =
        parameters.into_iter().filter(|&it| it != "void").map(variable).collect();
    let result = if result == "c_void" { String::new() } else { format!(" -> {result}") };
    (name.into(), format!("({}){result}", parameters.join(", ")))
}

/// Turns `TYPE name` into `name: type`.
fn variable(declaration: &str) -> String {
    if declaration.contains("(*") {
        let (name, signature) = signature(&declaration.replacen("(*", "", 1).replacen(')', "", 1));
        return format!("{name}: Option<unsafe extern \"C\" fn{signature}>");
    }
    let (kind, name) = declaration.split_at(declaration.rfind([' ', '*']).unwrap() + 1);
    match name.split_once('[') {
        Some((name, size)) => format!("{name}: [{}; {size}", rust_type(kind)),
        None => format!("{name}: {}", rust_type(kind)),
    }
}

fn rust_type(kind: &str) -> String {
    let kind = kind.trim();
    if let Some(target) = kind.strip_suffix('*').map(str::trim) {
        let leading = || target.strip_prefix("const ").filter(|rest| !rest.contains('*'));
        return match target.strip_suffix("const").or_else(leading) {
            Some(target) => format!("*const {}", rust_type(target)),
            None => format!("*mut {}", rust_type(target)),
        };
    }
    match kind {
        "void" | "char" | "int" => format!("c_{kind}"),
        "size_t" => "usize".into(),
        "float" => "f32".into(),
        _ if kind.ends_with("_t") => {
            kind.replace("uint", "u").replace("int", "i").replace("_t", "")
        }
        _ => kind.into(),
    }
}

//! The serving layer: streams a model's reply to a prompt.
//!
//!     cargo run --example generate -- MODEL_FOLDER "Once upon a time"
//!
//! Add a prefill node's HOST:PORT and the key file to have the prompt computed there. With a
//! leading `--ids` it prints the token ids, one to a line, in place of the text.

use std::error::Error;
use std::io::{stdout, Write};
use std::process::ExitCode;

use kvsafe::{DecodeNode, Network, NodeOptions, Outcome, RequestOptions, Tokenizer};

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let prints_ids = arguments.first().map_or(false, |first| first == "--ids");
    let outcome = match &arguments[usize::from(prints_ids)..] {
        [model, prompt] => generate(model, prompt, None, prints_ids),
        [model, prompt, address, key] => generate(model, prompt, Some((address, key)), prints_ids),
        _ => Err("usage: generate [--ids] MODEL_FOLDER PROMPT [HOST:PORT KEY_FILE]".into()),
    };
    match outcome {
        Ok(outcome) => {
            eprintln!("\n{outcome}");
            ExitCode::from(if let Outcome::Finished(_) = outcome { 0 } else { 1 })
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
    }
}

fn generate(
    model: &str,
    prompt: &str,
    prefill: Option<(&str, &str)>,
    prints_ids: bool,
) -> Result<Outcome, Box<dyn Error>> {
    let tokenizer = Tokenizer::open(model)?;
    let mut options = NodeOptions::new().tokenizer(&tokenizer);
    if let Some((_, key_file)) = prefill {
        options = options.network(Network::new(key_file));
    }
    let node = DecodeNode::open(model, &options)?;
    if let Some((address, _)) = prefill {
        node.add_prefill(address)?;
    }

    let mut request = node.submit_text(prompt, &RequestOptions::new().max_tokens(32))?;
    let mut out = stdout().lock();
    while let Some(Ok(token)) = request.next() {
        if prints_ids {
            writeln!(out, "{}", token.id)?;
        } else {
            write!(out, "{}", token.text)?;
        }
        out.flush()?;
    }
    Ok(request.wait())
}

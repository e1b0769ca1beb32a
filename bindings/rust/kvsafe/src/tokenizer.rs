//! Text to tokens and back.

use std::path::Path;
use std::sync::Arc;

use crate::ffi::{self, Argument};
use crate::handle::Owned;
use crate::settings::set_flag;
use crate::{sys, Result};

/// A checkpoint's tokenizer. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Tokenizer(Arc<Owned<sys::kvsafe_tokenizer>>);

/// How to turn text into tokens.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct EncodeOptions(u32);

impl EncodeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves out the tokens, such as a beginning-of-sequence token, that the tokenizer adds.
    pub fn bare(mut self, bare: bool) -> Self {
        set_flag(&mut self.0, sys::KVSAFE_ENCODE_BARE, bare);
        self
    }

    /// Treats a special token's spelling as ordinary text. Use this for text from end users.
    pub fn literal(mut self, literal: bool) -> Self {
        set_flag(&mut self.0, sys::KVSAFE_ENCODE_LITERAL, literal);
        self
    }
}

impl Tokenizer {
    /// Loads `tokenizer.json` from a Hugging Face checkpoint folder. Blocks while it reads.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        let path = Argument::new("the model's path", model.as_ref())?;
        let handle = Owned::create((), |tokenizer, error| unsafe {
            sys::kvsafe_tokenizer_create(path.as_ptr(), tokenizer, error)
        })?;
        Ok(Self(Arc::new(handle)))
    }

    /// Turns at most 64 MiB of text into tokens. A special token's spelling gives that token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::new())
    }

    /// As [`encode`](Self::encode), with options.
    pub fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let (bytes, size) = (text.as_ptr().cast(), text.len());
        ffi::get_array((size + 16).min(1 << 24), |tokens, capacity, count, error| unsafe {
            sys::kvsafe_tokenizer_encode(
                self.raw(),
                bytes,
                size,
                options.0,
                tokens,
                capacity,
                count,
                error,
            )
        })
    }

    /// Turns tokens into text, exactly as a request would.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let (first, count) = (tokens.as_ptr(), tokens.len());
        ffi::get_text(count * 8 + 64, |text, capacity, size, error| unsafe {
            sys::kvsafe_tokenizer_decode(self.raw(), first, count, text, capacity, size, error)
        })
    }

    pub(crate) fn raw(&self) -> sys::kvsafe_tokenizer {
        self.0.raw()
    }
}

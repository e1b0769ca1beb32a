//! How to generate.

use std::sync::Arc;
use std::time::Duration;

use crate::handle::Owned;
use crate::settings::{setters, Settings};
use crate::{sys, PrefillId, Result, Scope};

/// Changes to logits, for any number of requests. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Bias(Arc<Owned<sys::kvsafe_bias>>);

impl Bias {
    /// Adds each value to its token's logit, for at most 65,536 different tokens. A value is from
    /// -100 to 100, or minus infinity, which bans its token.
    pub fn new(changes: impl IntoIterator<Item = (u32, f32)>) -> Result<Self> {
        let (tokens, values): (Vec<u32>, Vec<f32>) = changes.into_iter().unzip();
        let handle = Owned::create((), |bias, error| unsafe {
            sys::kvsafe_bias_create(tokens.as_ptr(), values.as_ptr(), tokens.len(), bias, error)
        })?;
        Ok(Self(Arc::new(handle)))
    }
}

/// What ends a reply, for any number of requests. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Stops(Arc<Owned<sys::kvsafe_stops>>);

impl Stops {
    /// At most 256 tokens, and 64 strings of 1 to 256 bytes. The reply's text ends before the
    /// string. Strings need a node with a tokenizer.
    pub fn new(tokens: &[u32], strings: &[&str]) -> Result<Self> {
        let joined = strings.concat();
        let sizes: Vec<usize> = strings.iter().map(|string| string.len()).collect();
        let handle = Owned::create((), |stops, error| unsafe {
            sys::kvsafe_stops_create(
                tokens.as_ptr(),
                tokens.len(),
                joined.as_ptr().cast(),
                sizes.as_ptr(),
                sizes.len(),
                stops,
                error,
            )
        })?;
        Ok(Self(Arc::new(handle)))
    }
}

/// How to generate. The logits meet a mask, the bias, the three penalties, `temperature`, `top_k`,
/// `top_p` and `min_p`, in that order.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RequestOptions {
    settings: Settings<sys::kvsafe_request_options>,
    scope: Option<Scope>,
    bias: Option<Bias>,
    stops: Option<Stops>,
}

impl RequestOptions {
    /// Greedy, until the model stops or the context is full, and sharing KV with nobody.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whose request it is.
    pub fn scope(self, scope: &Scope) -> Self {
        Self { scope: Some(scope.clone()), ..self }
    }

    /// Changes its logits.
    pub fn bias(self, bias: &Bias) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Ends it on these too, whatever [`ignore_eos`](Self::ignore_eos) says.
    pub fn stops(self, stops: &Stops) -> Self {
        Self { stops: Some(stops.clone()), ..self }
    }

    /// Where its prompt is computed. By default the node chooses, by load and by cache.
    pub fn prefill(mut self, prefill: PrefillId) -> Self {
        self.settings.raw.prefill = prefill.0;
        self
    }

    setters! {
        /// Default, and at most: what the context and the tenant's quota have room for.
        nonzero max_tokens: u64,
        /// Does not stop on the model's stop tokens.
        any ignore_eos: bool,
        /// From submission to the end. Default: none.
        duration timeout as timeout_ms: Duration,
        /// From -100 to 100. A higher one gets pages first, and may preempt a lower one.
        any priority: i32,
        /// Goes into both nodes' records, as in W3C Trace Context.
        any trace_id: [u8; 16],

        /// The same seed gives the same tokens, in any batch.
        any seed: u64,
        /// Zero, the default, is greedy.
        any temperature: f32,
        /// Keeps so many of the likeliest tokens. Zero, the default, keeps all.
        any top_k: u32,
        /// Of those, keeps the fewest that hold this share. Above 0; at most 1, the default.
        nonzero top_p: f32,
        /// Drops tokens below this share of the likeliest one's probability; up to 1.
        any min_p: f32,
        /// Weakens each token in the prompt or the reply. From 0.01 to 100; default 1.
        nonzero repetition_penalty: f32,
        /// Subtracted for each time that a token is in the reply; -2 to 2.
        any frequency_penalty: f32,
        /// Subtracted once if a token is in the reply; -2 to 2.
        any presence_penalty: f32,

        /// Reports so many of the likeliest tokens in [`Token::top`](crate::Token::top); up to 20.
        any top_logprobs: u32,
        /// Keeps so many tokens' logits for [`Request::logits`](crate::Request::logits); up to
        /// 1,024.
        any keep_logits: u64,
        /// Each token waits for [`Request::set_mask`](crate::Request::set_mask).
        any use_masks: bool,
        /// The request fails if it waits this long for a mask. Default 10 s.
        duration mask_timeout as mask_timeout_ms: Duration,
    }

    pub(crate) fn to_raw(&self) -> Result<sys::kvsafe_request_options> {
        let mut raw = self.settings.get()?;
        raw.scope = Scope::raw(self.scope.as_ref());
        raw.bias = self.bias.as_ref().map(|bias| bias.0.raw()).unwrap_or_default();
        raw.stops = self.stops.as_ref().map(|stops| stops.0.raw()).unwrap_or_default();
        Ok(raw)
    }
}

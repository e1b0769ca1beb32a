//! A prompt and its reply.

use std::iter::FusedIterator;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::ffi::{self, Argument, ErrorOut};
use crate::handle::Owned;
use crate::mailbox::Mailbox;
use crate::operation::{cancels, waits};
use crate::router::{Router, Tracker};
use crate::{sys, RequestOptions, Result};

/// One token of a reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its number in the vocabulary.
    pub id: u32,
    /// Its natural log-probability, which no sampling option changes.
    pub logprob: f32,
    /// What to append to the reply. It is empty if the node has no tokenizer, and while a character
    /// or a possible stop string is incomplete.
    pub text: String,
    /// The likeliest tokens and their log-probabilities, likeliest first; see
    /// [`RequestOptions::top_logprobs`].
    pub top: Vec<(u32, f32)>,
}

impl Token {
    pub(crate) fn from_raw(event: &sys::kvsafe_event) -> Self {
        let top = event.top_tokens.iter().copied().zip(event.top_logprobs.iter().copied());
        let top = top.take(event.top_count as usize).collect();
        Self { id: event.token, logprob: event.logprob, text: text_of(event), top }
    }

    pub(crate) fn append_text(&mut self, event: &sys::kvsafe_event) {
        self.text += &text_of(event);
    }
}

fn text_of(event: &sys::kvsafe_event) -> String {
    ffi::text(&event.text[..event.text_size])
}

/// A prompt, and the stream of its reply. Dropping it cancels it on both nodes.
///
/// It is a blocking iterator over tokens, and [`next_async`](Self::next_async) is the same for any
/// executor. **A stream that ends without an error has finished**, complete and verified. Any other
/// gives its exact tokens so far, and then one error. To tell the ends apart, or for the totals,
/// match the [`Outcome`](crate::Outcome) from [`wait`](Self::wait).
///
/// The node does not wait for the reader, so up to `max_tokens` tokens may be kept until read.
#[derive(Debug)]
#[must_use = "dropping a request cancels it"]
pub struct Request {
    tracker: Tracker,
    handle: Owned<sys::kvsafe_request>,
    has_told_end: bool,
}

type Item = Option<Result<Token>>;

impl Request {
    pub(crate) fn start(
        router: &Arc<Router>,
        options: &RequestOptions,
        submit: impl FnOnce(
            &sys::kvsafe_request_options,
            sys::kvsafe_queue,
            u64,
            *mut sys::kvsafe_request,
            ErrorOut,
        ) -> sys::kvsafe_code,
    ) -> Result<Self> {
        let options = options.to_raw()?;
        let (handle, tracker) = router.start(|queue, key| {
            Owned::create((), |request, error| submit(&options, queue, key, request, error))
        })?;
        Ok(Self { tracker, handle, has_told_end: false })
    }

    /// Blocks until both nodes have admitted it. Gives the reason if it ends before that.
    pub fn wait_accepted(&mut self) -> Result<()> {
        self.tracker.wait(admission)
    }

    /// As [`wait_accepted`](Self::wait_accepted), on any executor.
    pub async fn wait_accepted_async(&mut self) -> Result<()> {
        self.tracker.wait_async(admission).await
    }

    /// As [`next`](Iterator::next), on any executor. Dropping the future loses no token.
    pub async fn next_async(&mut self) -> Option<Result<Token>> {
        self.tracker.wait_async(next_item(&mut self.has_told_end)).await
    }

    /// The same in the form of a `Stream`, for `futures::stream::poll_fn` and its like.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Token>>> {
        self.tracker.poll(context, next_item(&mut self.has_told_end))
    }

    /// As [`next`](Iterator::next), but is `Pending` after `timeout`, and the request goes on.
    pub fn next_timeout(&mut self, timeout: Duration) -> Poll<Option<Result<Token>>> {
        let item = self.tracker.wait_timeout(timeout, next_item(&mut self.has_told_end));
        item.map_or(Poll::Pending, Poll::Ready)
    }

    waits!(and progress);
    cancels!(Request);

    /// Says which tokens may come next: token `t` may if bit `t % 32` of word `t / 32` is set. With
    /// [`RequestOptions::use_masks`], call it once after submitting, and once after each token.
    pub fn set_mask(&self, mask: &[u32]) -> Result<()> {
        ffi::call(|error| unsafe {
            sys::kvsafe_request_set_mask(self.handle.raw(), mask.as_ptr(), mask.len(), error)
        })
    }

    /// In place of a mask: fails the request with [`Code::GRAMMAR`](crate::Code::GRAMMAR).
    pub fn fail_mask(&self, message: &str) -> Result<()> {
        let message = Argument::message(message);
        ffi::call(|error| unsafe {
            sys::kvsafe_request_fail_mask(self.handle.raw(), message.as_ptr(), error)
        })
    }

    /// The model's own logits for a token of the reply; see [`RequestOptions::keep_logits`].
    pub fn logits(&self, index: usize) -> Result<Vec<f32>> {
        ffi::get_array(0, |logits, capacity, count, error| unsafe {
            sys::kvsafe_request_get_logits(self.handle.raw(), index, logits, capacity, count, error)
        })
    }
}

impl Iterator for Request {
    type Item = Result<Token>;

    /// Blocks until there is a token, or the request has ended.
    fn next(&mut self) -> Option<Result<Token>> {
        self.tracker.wait(next_item(&mut self.has_told_end))
    }
}

impl FusedIterator for Request {}

fn admission(mailbox: &mut Mailbox) -> Option<Result<()>> {
    if mailbox.is_accepted {
        return Some(Ok(()));
    }
    mailbox.outcome.as_ref().map(|outcome| outcome.error().map_or(Ok(()), Err))
}

fn next_item(has_told_end: &mut bool) -> impl FnMut(&mut Mailbox) -> Option<Item> + '_ {
    move |mailbox| {
        if let Some(token) = mailbox.tokens.pop_front() {
            return Some(Some(Ok(token)));
        }
        let outcome = mailbox.outcome.as_ref()?;
        Some(if std::mem::replace(has_told_end, true) { None } else { outcome.error().map(Err) })
    }
}

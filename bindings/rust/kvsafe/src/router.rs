//! Shares one of the library's queues between any number of threads and tasks.
//!
//! One thread at a time polls, and sorts the events into mailboxes. A caller that needs an event
//! does that itself if it can, so a lone blocking stream involves no other thread. Otherwise it
//! leaves a waiter. Whenever there are waiters and nobody polls, the router's own thread does.

use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crate::mailbox::{Mailbox, Mailboxes, Waiter};
use crate::queue::{self, Buffer, Queue};
use crate::{log, sys, Error, Result};

pub(crate) struct Router {
    shared: Arc<Shared>,
    _queue: Queue, // Releasing it ends the thread's poll.
}

struct Shared {
    queue: sys::kvsafe_queue,
    state: Mutex<State>,
    thread_is_needed: Condvar,
}

struct State {
    mailboxes: Mailboxes,
    /// Whoever has taken this is polling.
    buffer: Option<Buffer>,
    thread_sleeps: bool,
    is_closed: bool,
}

type Locked<'a> = MutexGuard<'a, State>;

/// What came of one poll.
struct Round {
    emptied_queue: bool,
    woke_a_task: bool,
}

impl Router {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let queue = queue::create()?;
        let state = Mutex::new(State {
            mailboxes: Mailboxes::default(),
            buffer: Some(Buffer::new()),
            thread_sleeps: false,
            is_closed: false,
        });
        let shared =
            Arc::new(Shared { queue: queue.raw(), state, thread_is_needed: Condvar::new() });
        let for_thread = Arc::clone(&shared);
        thread::Builder::new()
            .name("kvsafe-events".into())
            .spawn(move || for_thread.serve())
            .map_err(|cause| Error::io("start a thread", cause))?;
        Ok(Arc::new(Self { shared, _queue: queue }))
    }

    /// `begin` starts an operation with this queue and `user_data`, or fails and posts nothing.
    pub(crate) fn start<T>(
        self: &Arc<Self>,
        begin: impl FnOnce(sys::kvsafe_queue, u64) -> Result<T>,
    ) -> Result<(T, Tracker)> {
        let key = self.shared.lock().mailboxes.open();
        match begin(self.shared.queue, key as u64) {
            Ok(started) => Ok((started, Tracker { router: Arc::clone(self), key })),
            Err(error) => {
                self.shared.lock().mailboxes.close(key);
                Err(error)
            }
        }
    }
}

impl Drop for Router {
    // The thread is not joined: it may be this one, or inside a waker that waits for this one.
    fn drop(&mut self) {
        self.shared.lock().is_closed = true;
        self.shared.thread_is_needed.notify_one();
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.queue.fmt(formatter)
    }
}

impl Shared {
    fn lock(&self) -> Locked<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Everything that adds a waiter or stops polling ends with this.
    fn leave(&self, mut state: Locked<'_>) {
        if state.thread_sleeps && state.buffer.is_some() && state.mailboxes.expect_events() {
            state.thread_sleeps = false;
            drop(state);
            self.thread_is_needed.notify_one();
        }
    }

    fn poll_once(&self, state: Locked<'_>, mut buffer: Buffer, timeout: Option<Duration>) -> Round {
        // The rest of a token's text is in the queue already, or there is none.
        let timeout = if state.mailboxes.hold_a_token() { Some(Duration::ZERO) } else { timeout };
        drop(state);
        let polled = buffer.poll(self.queue, timeout);

        let mut state = self.lock();
        let more_wait = matches!(polled, Ok(events) if events.len() == Buffer::CAPACITY);
        let woken = match polled {
            Ok(events) => state.mailboxes.deliver(events, more_wait),
            Err(error) => state.mailboxes.fail_all(&error),
        };
        state.buffer = Some(buffer);
        self.leave(state);

        let woke_a_task = woken.iter().any(|waiter| matches!(waiter, Waiter::Task(_)));
        woken.into_iter().for_each(Waiter::wake);
        Round { emptied_queue: !more_wait, woke_a_task }
    }

    fn serve(&self) {
        // A task that was woken will soon wait again. Polling on spares it from waking this thread.
        let mut polls_on = false;
        let mut state = self.lock();
        while !state.is_closed {
            let is_needed = polls_on || state.mailboxes.expect_events();
            if let Some(buffer) = is_needed.then(|| state.buffer.take()).flatten() {
                state.thread_sleeps = false;
                polls_on = self.poll_once(state, buffer, None).woke_a_task;
                state = self.lock();
            } else {
                (polls_on, state.thread_sleeps) = (false, true);
                state = self.thread_is_needed.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

/// The one reader of an operation's mailbox. Each way to wait takes a `read` that gives `None`
/// until the mailbox has what the caller wants.
#[derive(Debug)]
pub(crate) struct Tracker {
    router: Arc<Router>,
    key: usize,
}

impl Tracker {
    /// Takes in the events that are queued, until `read` is content. It never blocks.
    fn catch_up<T>(
        &self,
        read: &mut impl FnMut(&mut Mailbox) -> Option<T>,
    ) -> Result<T, Locked<'_>> {
        log::assert_not_in_sink();
        let shared = &self.router.shared;
        let mut emptied_queue = false;
        loop {
            let mut state = shared.lock();
            if let Some(value) = read(state.mailboxes.get(self.key)) {
                return Ok(value);
            }
            match (!emptied_queue).then(|| state.buffer.take()).flatten() {
                Some(buffer) => {
                    emptied_queue =
                        shared.poll_once(state, buffer, Some(Duration::ZERO)).emptied_queue;
                }
                None => return Err(state),
            }
        }
    }

    /// Reads the mailbox as it is after the events that are queued.
    pub(crate) fn peek<T>(&self, read: impl FnOnce(&Mailbox) -> T) -> T {
        let caught_up = self.catch_up(&mut |_| None::<std::convert::Infallible>);
        match caught_up {
            Ok(never) => match never {},
            Err(mut state) => read(state.mailboxes.get(self.key)),
        }
    }

    pub(crate) fn wait<T>(&mut self, mut read: impl FnMut(&mut Mailbox) -> Option<T>) -> T {
        loop {
            if let Some(value) = self.wait_once(None, &mut read) {
                return value;
            }
        }
    }

    pub(crate) fn wait_timeout<T>(
        &mut self,
        timeout: Duration,
        mut read: impl FnMut(&mut Mailbox) -> Option<T>,
    ) -> Option<T> {
        let start = Instant::now();
        while let Some(left) = timeout.checked_sub(start.elapsed()).filter(|left| !left.is_zero()) {
            if let Some(value) = self.wait_once(Some(left), &mut read) {
                return Some(value);
            }
        }
        self.catch_up(&mut read).ok()
    }

    /// Reads, or else blocks until there may be more to read.
    fn wait_once<T>(
        &mut self,
        timeout: Option<Duration>,
        read: &mut impl FnMut(&mut Mailbox) -> Option<T>,
    ) -> Option<T> {
        log::assert_not_in_sink();
        let shared = &self.router.shared;
        let mut state = shared.lock();
        if let Some(value) = read(state.mailboxes.get(self.key)) {
            return Some(value);
        }
        if let Some(buffer) = state.buffer.take() {
            shared.poll_once(state, buffer, timeout);
            return None;
        }
        self.leave_waiter(state, Some(Waiter::Thread(thread::current())));
        timeout.map_or_else(thread::park, thread::park_timeout);
        self.leave_waiter(shared.lock(), None);
        None
    }

    pub(crate) fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        mut read: impl FnMut(&mut Mailbox) -> Option<T>,
    ) -> Poll<T> {
        match self.catch_up(&mut read) {
            Ok(value) => Poll::Ready(value),
            Err(state) => {
                self.leave_waiter(state, Some(Waiter::Task(context.waker().clone())));
                Poll::Pending
            }
        }
    }

    pub(crate) async fn wait_async<T>(
        &mut self,
        mut read: impl FnMut(&mut Mailbox) -> Option<T> + Unpin,
    ) -> T {
        PollFn(move |context: &mut Context<'_>| self.poll(context, &mut read)).await
    }

    fn leave_waiter(&self, mut state: Locked<'_>, waiter: Option<Waiter>) {
        let earlier = state.mailboxes.set_waiter(self.key, waiter);
        self.router.shared.leave(state);
        drop(earlier);
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        let mut state = self.router.shared.lock();
        let waiter = state.mailboxes.abandon(self.key);
        self.router.shared.leave(state);
        drop(waiter);
    }
}

/// `std::future::poll_fn` needs Rust 1.64.
struct PollFn<F>(F);

impl<T, F: FnMut(&mut Context<'_>) -> Poll<T> + Unpin> Future for PollFn<F> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        (self.0)(context)
    }
}

//! What each operation's events have said so far, and who waits for more.

use std::collections::VecDeque;
use std::task::Waker;
use std::thread::Thread;

use crate::{ffi, sys, Error, Outcome, Progress, Token};

#[derive(Default)]
pub(crate) struct Mailbox {
    pub(crate) is_accepted: bool,
    pub(crate) progress: Progress,
    pub(crate) tokens: VecDeque<Token>,
    pub(crate) outcome: Option<Box<Outcome>>,
}

pub(crate) enum Waiter {
    Task(Waker),
    Thread(Thread),
}

impl Waiter {
    pub(crate) fn wake(self) {
        match self {
            // One executor's fault must not stop the events of every other operation.
            Self::Task(waker) => ffi::contain_panic(|| waker.wake()).unwrap_or(()),
            Self::Thread(thread) => thread.unpark(),
        }
    }
}

#[derive(Default)]
struct Slot {
    mailbox: Mailbox,
    waiter: Option<Waiter>,
    /// Its owner has gone, and it only awaits its end event.
    is_abandoned: bool,
}

/// A mailbox's index is its operation's `user_data`, and is reused only after the end event.
///
/// A waker runs an executor's code when it is woken or dropped, so they are all handed back, for
/// the caller to deal with once it holds no lock.
#[derive(Default)]
pub(crate) struct Mailboxes {
    slots: Vec<Slot>,
    free: Vec<usize>,
    waiter_count: usize,
    abandoned_count: usize,
    /// The latest token, while more of its text may follow.
    held: Option<(usize, Token)>,
}

impl Mailboxes {
    pub(crate) fn open(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        })
    }

    pub(crate) fn get(&mut self, key: usize) -> &mut Mailbox {
        &mut self.slots[key].mailbox
    }

    /// Whether anything needs the queue to be polled.
    pub(crate) fn expect_events(&self) -> bool {
        self.waiter_count + self.abandoned_count > 0
    }

    pub(crate) fn hold_a_token(&self) -> bool {
        self.held.is_some()
    }

    #[must_use]
    pub(crate) fn set_waiter(&mut self, key: usize, waiter: Option<Waiter>) -> Option<Waiter> {
        self.waiter_count += usize::from(waiter.is_some());
        let earlier = std::mem::replace(&mut self.slots[key].waiter, waiter);
        self.waiter_count -= usize::from(earlier.is_some());
        earlier
    }

    /// For a mailbox that has no waiter, and will get no more events.
    pub(crate) fn close(&mut self, key: usize) {
        let slot = std::mem::take(&mut self.slots[key]);
        self.abandoned_count -= usize::from(slot.is_abandoned);
        self.free.push(key);
    }

    #[must_use]
    pub(crate) fn abandon(&mut self, key: usize) -> Option<Waiter> {
        let waiter = self.set_waiter(key, None);
        if self.get(key).outcome.is_some() {
            self.close(key);
        } else {
            self.slots[key] = Slot { is_abandoned: true, ..Slot::default() };
            self.abandoned_count += 1;
        }
        waiter
    }

    /// `more_wait` says that the queue may not have been emptied.
    pub(crate) fn deliver(&mut self, events: &[sys::kvsafe_event], more_wait: bool) -> Vec<Waiter> {
        let mut woken = Vec::new();
        for event in events {
            if event.kind == sys::KVSAFE_EVENT_TEXT {
                if let Some((_, token)) = &mut self.held {
                    token.append_text(event);
                }
                continue;
            }
            self.deliver_held(&mut woken);
            let key = event.user_data as usize;
            match event.kind {
                sys::KVSAFE_EVENT_TOKEN => self.held = Some((key, Token::from_raw(event))),
                sys::KVSAFE_EVENT_PROGRESS => self.get(key).progress = Progress::from_raw(event),
                sys::KVSAFE_EVENT_ACCEPTED => {
                    self.get(key).is_accepted = true;
                    woken.extend(self.set_waiter(key, None));
                }
                sys::KVSAFE_EVENT_END => woken.extend(self.end(key, Outcome::from_raw(event))),
                _ => {}
            }
        }
        if !more_wait {
            self.deliver_held(&mut woken);
        }
        woken
    }

    /// For a queue that can no longer be polled.
    pub(crate) fn fail_all(&mut self, error: &Error) -> Vec<Waiter> {
        let mut is_open: Vec<_> =
            self.slots.iter().map(|slot| slot.mailbox.outcome.is_none()).collect();
        self.free.iter().for_each(|&key| is_open[key] = false);
        self.held = None;
        (0..is_open.len())
            .filter(|&key| is_open[key])
            .filter_map(|key| self.end(key, Outcome::from_error(error.clone())))
            .collect()
    }

    fn deliver_held(&mut self, woken: &mut Vec<Waiter>) {
        if let Some((key, token)) = self.held.take() {
            if !self.slots[key].is_abandoned {
                self.get(key).tokens.push_back(token);
                woken.extend(self.set_waiter(key, None));
            }
        }
    }

    fn end(&mut self, key: usize, outcome: Outcome) -> Option<Waiter> {
        if self.slots[key].is_abandoned {
            self.close(key);
            return None;
        }
        self.get(key).outcome = Some(Box::new(outcome));
        self.set_waiter(key, None)
    }
}

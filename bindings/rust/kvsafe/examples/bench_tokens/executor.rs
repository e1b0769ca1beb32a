//! The least executor that runs many tasks, since the crate depends on none.

use std::future::Future;
use std::sync::{mpsc, Arc, Mutex};
use std::task::{Context, Wake, Waker};

struct Task {
    index: usize,
    ready: Mutex<mpsc::Sender<usize>>,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let _ = self.ready.lock().unwrap().send(self.index);
    }
}

/// Runs the futures on this thread, polling each only when it has been woken.
pub fn run_all<F: Future>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let (sender, ready) = mpsc::channel();
    let mut tasks = Vec::new();
    for (index, future) in futures.into_iter().enumerate() {
        let waker = Waker::from(Arc::new(Task { index, ready: Mutex::new(sender.clone()) }));
        waker.wake_by_ref();
        tasks.push((Box::pin(future), waker, None));
    }
    let mut running = tasks.len();
    while running > 0 {
        if let (future, waker, output @ None) = &mut tasks[ready.recv().unwrap()] {
            if let std::task::Poll::Ready(value) =
                future.as_mut().poll(&mut Context::from_waker(waker))
            {
                *output = Some(value);
                running -= 1;
            }
        }
    }
    tasks.into_iter().filter_map(|(_, _, output)| output).collect()
}

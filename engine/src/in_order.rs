//! Work on several threads, whose results are taken in the order of its items.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use moulin_types::Error;
use parking_lot::Mutex;

/// `items` and `take` run on this thread, and so does `work` if there is one item or one thread. No more items are
/// drawn than keep the threads busy, and none after an error.
pub fn map_in_order<I: Send, T: Send, E: From<Error> + Send>(
    threads: usize,
    items: impl IntoIterator<Item = Result<I, E>>,
    work: impl Fn(I) -> Result<T, E> + Sync,
    mut take: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    let mut items = items.into_iter().fuse().peekable();
    let Some(first) = items.next().transpose()? else { return Ok(()) };
    let is_alone = threads <= 1 || items.peek().is_none();
    let mut items = std::iter::once(Ok(first)).chain(items);
    if is_alone {
        return items.try_for_each(|item| take(work(item?)?));
    }

    let (jobs, queue) = mpsc::channel::<(I, Sender<Result<T, E>>)>();
    let queue = Mutex::new(queue);
    let next_job = || queue.lock().recv().ok();
    let serve = &|| {
        while let Some((item, reply)) = next_job() {
            // A panic drops `reply`, and after an error nobody waits for it.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(reply.send(work(item)))));
        }
    };
    let mut finish = |result: Receiver<Result<T, E>>| {
        take(result.recv().map_err(|_| Error::internal("a worker stopped unexpectedly"))??)
    };
    // It owns `jobs`, whose end is the end of the workers.
    thread::scope(move |scope| {
        let mut under_way = VecDeque::new();
        for (index, item) in items.enumerate() {
            let (reply, result) = mpsc::channel();
            jobs.send((item?, reply)).map_err(Error::internal)?;
            under_way.push_back(result);
            if index < threads {
                let builder =
                    thread::Builder::new().name("worker".into()).stack_size(moulin_sql::STACK_BYTES);
                builder.spawn_scoped(scope, serve).map_err(|cause| Error::io("start a thread", cause))?;
            } else {
                under_way.pop_front().map_or(Ok(()), &mut finish)?;
            }
        }
        under_way.into_iter().try_for_each(finish)
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn results_keep_their_order_and_few_items_are_drawn_ahead() {
        for (threads, count) in [(1, 5), (3, 0), (3, 1), (3, 2), (3, 100)] {
            let (drawn, mut taken) = (Cell::new(0), Vec::new());
            let items = (0..count).inspect(|_| drawn.set(drawn.get() + 1)).map(Ok::<usize, Error>);
            let take = |double| {
                assert!(drawn.get() <= taken.len() + threads + 1);
                taken.push(double);
                Ok(())
            };
            map_in_order(threads, items, |item| Ok(item * 2), take).unwrap();
            assert_eq!(taken, (0..count).map(|item| item * 2).collect::<Vec<_>>());
        }
    }

    #[test]
    fn the_threads_work_at_once() {
        let all_there = Barrier::new(4);
        let mut leaders = 0;
        let take = |is_leader| {
            leaders += usize::from(is_leader);
            Ok::<_, Error>(())
        };
        map_in_order(4, (0..8).map(Ok), |_| Ok(all_there.wait().is_leader()), take).unwrap();
        assert_eq!(leaders, 2);
    }

    #[test]
    fn an_error_or_a_panic_ends_it() {
        let failing = |item| if item == 5 { Err(Error::cancelled()) } else { Ok(item) };
        assert_eq!(map_in_order(3, (0..).map(Ok), failing, |_| Ok(())), Err(Error::cancelled()));
        assert_eq!(map_in_order(3, (0..).map(failing), Ok, |_| Ok(())), Err(Error::cancelled()));
        assert_eq!(
            map_in_order(3, (0..).map(Ok), Ok, |item| failing(item).map(drop)),
            Err(Error::cancelled())
        );
        let error = map_in_order(3, (0..).map(Ok), |item| Ok::<_, Error>(failing(item).unwrap()), |_| Ok(()));
        assert_eq!(error.unwrap_err().code(), moulin_types::ErrorCode::Internal);
    }
}

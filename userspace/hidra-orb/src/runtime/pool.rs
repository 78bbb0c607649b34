//! Threads that start when there is work for them.
//!
//! Linux closes a killed process's port only after it has ended all its threads. So each idle one
//! would delay the failover. Common pools panic if a thread cannot start, and this one makes do.

use std::collections::VecDeque;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::Arc;
use std::{io, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// The most threads that are made up for while they wait.
const MOST_BLOCKED: usize = 256;

pub struct Pool {
    name: &'static str,
    /// How many threads may be running.
    size: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    workers: Mutex<Workers>,
    has_work: Condvar,
}

#[derive(Default)]
struct Workers {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    busy: usize,
    blocked: usize,
    is_shut_down: bool,
}

impl Pool {
    /// Its first thread starts now. If no other can, jobs wait for that one, even while it blocks.
    pub fn start(name: &'static str, size: usize) -> io::Result<Self> {
        let pool = Self { name, size, shared: Arc::default() };
        pool.spawn(&mut pool.shared.workers.lock())?;
        Ok(pool)
    }

    pub fn execute(&self, work: impl FnOnce() + Send + 'static) {
        let mut workers = self.shared.workers.lock();
        workers.jobs.push_back(Box::new(work));
        self.grow(workers);
        self.shared.has_work.notify_one();
    }

    /// Makes up for this thread while it waits, since what it waits for may need one.
    pub fn while_blocked<T>(&self, wait: impl FnOnce() -> T) -> T {
        let mut workers = self.shared.workers.lock();
        workers.blocked += 1;
        self.grow(workers);
        let outcome = wait();
        self.shared.workers.lock().blocked -= 1;
        outcome
    }

    /// A thread that cannot start is tried again with the next job.
    fn grow(&self, mut workers: MutexGuard<Workers>) {
        let wanted =
            (workers.jobs.len() + workers.busy).min(self.size + workers.blocked.min(MOST_BLOCKED));
        while workers.threads < wanted && self.spawn(&mut workers).is_ok() {}
    }

    fn spawn(&self, workers: &mut Workers) -> io::Result<()> {
        let shared = self.shared.clone();
        thread::Builder::new().name(self.name.into()).spawn(move || shared.work())?;
        workers.threads += 1;
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.workers.lock().is_shut_down = true;
        self.shared.has_work.notify_all();
    }
}

impl Shared {
    fn work(&self) {
        let mut workers = self.workers.lock();
        loop {
            self.has_work.wait_while(&mut workers, |workers| {
                workers.jobs.is_empty() && !workers.is_shut_down
            });
            let Some(job) = workers.jobs.pop_front() else { return };
            workers.busy += 1;
            // The panic hook has reported it.
            MutexGuard::unlocked(&mut workers, || _ = catch_unwind(AssertUnwindSafe(job)));
            workers.busy -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{mpsc, Barrier};
    use std::time::Duration;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn threads(pool: &Pool) -> usize {
        pool.shared.workers.lock().threads
    }

    #[test]
    fn it_has_a_thread_for_each_job_up_to_its_size() {
        let (pool, (started, starts)) = (Pool::start("test", 8).unwrap(), mpsc::channel());
        let gate = Arc::new(Mutex::new(()));
        let _closed = gate.lock();
        assert_eq!(threads(&pool), 1);
        for jobs in 1..=12 {
            let (started, gate) = (started.clone(), gate.clone());
            pool.execute(move || {
                let _ = started.send(());
                drop(gate.lock());
            });
            assert_eq!(threads(&pool), jobs.min(8));
            if jobs <= 8 {
                starts.recv_timeout(PATIENCE).unwrap();
            }
        }
    }

    #[test]
    fn a_job_runs_after_another_has_panicked_and_the_pool_is_dropped() {
        let (pool, (done, ends)) = (Pool::start("test", 1).unwrap(), mpsc::channel());
        pool.execute(|| panic!("on purpose"));
        pool.execute(move || _ = done.send(()));
        drop(pool);
        assert_eq!(ends.recv_timeout(PATIENCE), Ok(()));
    }

    #[test]
    fn jobs_that_wait_for_a_later_one_make_room_for_it() {
        let (pool, (done, ends)) = (Arc::new(Pool::start("test", 1).unwrap()), mpsc::channel());
        let all = Arc::new(Barrier::new(3));
        for _ in 0..3 {
            let (own, all, done) = (pool.clone(), all.clone(), done.clone());
            pool.execute(move || _ = done.send(own.while_blocked(|| all.wait())));
        }
        assert_eq!((0..3).filter(|_| ends.recv_timeout(PATIENCE).is_ok()).count(), 3);
    }
}

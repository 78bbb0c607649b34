//! Threads that start when there is work for them.
//!
//! Linux closes a killed process's port only after it has ended all its threads. So each idle one
//! would delay the failover.

use std::sync::atomic::{fence, Ordering::Acquire};

use parking_lot::Mutex;
use threadpool::ThreadPool;

/// The most threads that are made up for while they wait.
const MOST_BLOCKED: usize = 256;

pub struct Pool {
    name: &'static str,
    /// How many threads may be running.
    size: usize,
    crew: Mutex<Crew>,
}

#[derive(Default)]
struct Crew {
    threads: Option<ThreadPool>,
    blocked: usize,
}

impl Pool {
    pub fn new(name: &'static str, size: usize) -> Self {
        Self { name, size, crew: Mutex::default() }
    }

    pub fn execute(&self, work: impl FnOnce() + Send + 'static) {
        let mut crew = self.crew.lock();
        let first = || ThreadPool::with_name(self.name.into(), 1);
        crew.threads.get_or_insert_with(first).execute(work);
        self.grow(&mut crew);
    }

    /// Makes up for this thread while it waits, since what it waits for may need one.
    pub fn while_blocked<T>(&self, wait: impl FnOnce() -> T) -> T {
        let mut crew = self.crew.lock();
        crew.blocked += 1;
        self.grow(&mut crew);
        drop(crew);
        let outcome = wait();
        self.crew.lock().blocked -= 1;
        outcome
    }

    /// It never shrinks: the idle threads would stay, and each growth would add more.
    fn grow(&self, crew: &mut Crew) {
        let Some(threads) = &mut crew.threads else { return };
        // A job counts as active before it ceases to be queued, so in this order none is missed.
        let queued = threads.queued_count();
        fence(Acquire);
        let jobs = queued + threads.active_count();
        let wanted = jobs.min(self.size + crew.blocked.min(MOST_BLOCKED));
        if wanted > threads.max_count() {
            threads.set_num_threads(wanted);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{mpsc, Arc, Barrier};
    use std::time::Duration;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn threads(pool: &Pool) -> usize {
        pool.crew.lock().threads.as_ref().map_or(0, ThreadPool::max_count)
    }

    #[test]
    fn it_has_a_thread_for_each_job_up_to_its_size() {
        let (pool, (started, starts)) = (Pool::new("test", 8), mpsc::channel());
        let gate = Arc::new(Mutex::new(()));
        let _closed = gate.lock();
        assert_eq!(threads(&pool), 0);
        for jobs in 1..=12 {
            let (started, gate) = (started.clone(), gate.clone());
            pool.execute(move || {
                let _ = started.send(());
                drop(gate.lock());
            });
            // A job that is just starting can be counted twice.
            assert!((jobs.min(8)..=(jobs + 1).min(8)).contains(&threads(&pool)));
            if jobs <= 8 {
                starts.recv_timeout(PATIENCE).unwrap();
            }
        }
    }

    #[test]
    fn jobs_that_wait_for_a_later_one_make_room_for_it() {
        let (pool, (done, ends)) = (Arc::new(Pool::new("test", 1)), mpsc::channel());
        let all = Arc::new(Barrier::new(3));
        for _ in 0..3 {
            let (own, all, done) = (pool.clone(), all.clone(), done.clone());
            pool.execute(move || _ = done.send(own.while_blocked(|| all.wait())));
        }
        assert_eq!((0..3).filter(|_| ends.recv_timeout(PATIENCE).is_ok()).count(), 3);
    }
}

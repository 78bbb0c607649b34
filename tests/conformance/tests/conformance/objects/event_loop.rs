//! The event loop: in the program's hands, and with servants that run in it.

use std::future::Future;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, ThreadId};
use std::time::Duration;

use anyhow::Result;
use hidra_conformance::{until, Cluster};
use hidra_orb::Completion::MayHaveRun;
use hidra_orb::{ErrorKind, EventLoop, Reference, Start};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use tokio::io::unix::AsyncFd;
use tokio::io::Interest;

use super::account::{host, Balance};
use super::till::{copy, export};
use super::vault::{gate, new_gate};
use super::vault_idl::vault::AccountRef;
use super::{failure, system};

/// It fails if another thread has the answer.
struct SameThread(ThreadId);

impl Wake for SameThread {
    fn wake(self: Arc<Self>) {
        assert_eq!(thread::current().id(), self.0);
    }
}

/// An executor that waits for nothing but the loop's descriptor.
fn run<F: Future>(event_loop: &EventLoop, future: F) -> Result<F::Output> {
    let (mut future, waker) = (pin!(future), Arc::new(SameThread(thread::current().id())).into());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(output);
        }
        poll(&mut [PollFd::new(event_loop.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)?;
        while event_loop.drive()? {}
    }
}

#[test]
fn a_program_that_drives_the_loop_gets_answers_and_timeouts_on_its_own_thread() -> Result<()> {
    let cluster = Cluster::start()?;
    let _hosts = [
        host(&cluster, 1, "main", Start::create(Balance::default()))?,
        host(&cluster, 1, "other", Start::create(Balance::default()))?,
        host(&cluster, 1, "desk", Start::create(Balance::default()))?,
    ];
    let (orb, event_loop) = cluster.driven_orb(2)?;
    // A call that blocks does the loop's work meanwhile.
    let [main, other, desk] = ["main", "other", "desk"].map(|name| orb.resolve::<AccountRef>(name));
    let (main, other, desk) = (main?, other?, desk?);
    assert_eq!(failure(orb.resolve::<AccountRef>("none")).0, ErrorKind::NotBound);

    let calls = Vec::from_iter((0..100).map(|_| main.to_async().change(1)));
    for (call, sum) in calls.into_iter().zip(1..) {
        assert_eq!(run(&event_loop, call)?, Ok(sum));
    }

    let held_up = new_gate();
    let hasty = desk.with_timeout(Duration::from_millis(50)).to_async();
    let outcome = run(&event_loop, hasty.r#move(&main, &other, held_up))?;
    assert_eq!(failure(system(outcome)), (ErrorKind::TimedOut, MayHaveRun));
    gate(held_up).open();

    drop(event_loop);
    assert_eq!(failure(main.balance()).0, ErrorKind::Closed);
    Ok(())
}

/// The loop is the manual's.
#[test]
fn tokio_drives_the_loop_for_many_tasks() -> Result<()> {
    let cluster = Cluster::start()?;
    let _host = host(&cluster, 1, "main", Start::create(Balance::default()))?;
    let (orb, event_loop) = cluster.driven_orb(2)?;
    let main = orb.resolve::<AccountRef>("main")?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let event_loop =
            // SAFETY: The loop keeps one descriptor for as long as it lives.
            unsafe { AsyncFd::register_with_interest(event_loop, Interest::READABLE) }?;
        let driver = tokio::spawn(async move {
            while let Ok(mut ready) = event_loop.readable().await {
                match ready.get_inner().drive() {
                    Ok(true) => tokio::task::yield_now().await,
                    Ok(false) => ready.clear_ready(),
                    Err(_ended) => break,
                }
            }
        });
        let change = |main: AccountRef| async move { main.to_async().change(1).await };
        for task in [(); 100].map(|()| tokio::spawn(change(main.clone()))) {
            task.await??;
        }
        assert_eq!(main.to_async().balance().await, Ok(100));
        orb.close();
        Ok(driver.await?)
    })
}

#[test]
fn threads_may_block_while_nobody_drives_the_loop() -> Result<()> {
    let cluster = Cluster::start()?;
    let _host = host(&cluster, 1, "main", Start::create(Balance::default()))?;
    let (orb, _event_loop) = cluster.driven_orb(2)?;
    let main = orb.resolve::<AccountRef>("main")?;
    let change = |count| (0..count).for_each(|_| _ = main.change(1).unwrap());
    thread::scope(|scope| [10, 50, 100].map(|count| scope.spawn(move || change(count))).len());
    assert_eq!(main.balance(), Ok(160));
    orb.close();
    Ok(orb.wait()?)
}

#[test]
fn calls_that_nobody_waits_for_still_leave() -> Result<()> {
    let cluster = Cluster::start()?;
    let (own, _) = export(&cluster.orb(1)?)?;
    let till = copy(&own, &cluster.orb(2)?)?;
    let _calls = [1; 10].map(|amount| till.to_async().add(amount));
    until("all to have run", || Ok(own.add(0) == Ok(10)))
}

#[test]
fn threads_that_wait_on_one_orb_all_get_their_answers() -> Result<()> {
    let cluster = Cluster::start()?;
    let _host = host(&cluster, 1, "main", Start::create(Balance::default()).nonblocking())?;
    let main = cluster.orb(2)?.resolve::<AccountRef>("main")?;
    let count = || (0..200).map(|_| main.change(1).unwrap()).collect::<Vec<_>>();
    let mut sums =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(count)).map(|it| it.join().unwrap()))
            .concat();
    sums.sort_unstable();
    assert!(sums.into_iter().eq(1..=800));
    Ok(())
}

#[test]
fn a_nonblocking_replica_fails_over_survives_a_panic_and_may_make_no_call() -> Result<()> {
    let cluster = Cluster::start()?;
    let first = host(&cluster, 1, "main", Start::create(Balance::default()).nonblocking())?;
    let _others = [
        host(&cluster, 2, "main", Start::join().nonblocking())?,
        host(&cluster, 3, "main", Start::join())?,
        host(&cluster, 3, "other", Start::create(Balance::default()))?,
    ];
    let orb = cluster.orb(2)?;
    let (main, other) = (orb.resolve::<AccountRef>("main")?, orb.resolve::<AccountRef>("other")?);

    assert_eq!(failure(main.stumble()), (ErrorKind::Panicked, MayHaveRun));
    let error = main.follow(&other).unwrap_err();
    assert!(error.message().contains("nonblocking replica may make no call"), "{error}");
    assert_eq!([main.balance(), other.balance()], [Ok(0), Ok(0)]);

    let mut calls = Vec::from_iter((0..500).map(|_| main.to_async().change(1)));
    let mut sums = vec![calls.remove(0).wait()?];
    drop(first);
    for call in calls {
        sums.push(call.wait()?);
    }
    sums.sort_unstable();
    assert!(sums.into_iter().eq(1..=500));
    assert_eq!(main.balance(), Ok(500));
    Ok(())
}

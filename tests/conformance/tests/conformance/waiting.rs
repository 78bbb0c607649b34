//! Timeouts, readiness, signals, threads, and readers that fall behind.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{ensure, Result};
use hidra::{Address, BootTime, Error, Inbox, Port, Wait};
use hidra_conformance::{polls, until, Cluster, Got, Mailbox, PATIENCE, PATIENTLY};
use nix::poll::{PollFlags, PollTimeout};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::pthread::{pthread_kill, pthread_self};
use nix::sys::signal::{sigaction, SaFlags, SigAction, SigHandler, SigSet, Signal};

use crate::payload;

const MOMENT: Duration = Duration::from_millis(500);
const CHUNK_BYTES: usize = 64 << 10;
/// What a port may hold unread.
const INBOUND_LIMIT: usize = 64 << 20;

/// Sends numbered chunks, from `first` on, until one fails. Returns that one's number and error.
fn flood(port: &Port, to: Address, first: usize, wait: Wait) -> Result<(usize, Error)> {
    let mut numbers = first..=INBOUND_LIMIT / CHUNK_BYTES;
    let failure = |n| Some((n, port.send(to, &payload(n, CHUNK_BYTES), wait).err()?));
    numbers.find_map(failure).ok_or_else(|| anyhow::anyhow!("the sender was never held back"))
}

/// Floods a port that nobody reads until the sender is held back. Returns how many chunks went.
fn clog(port: &Port, to: Address) -> Result<usize> {
    let mut sent = 0;
    until("the port to be unwritable", || {
        let error;
        (sent, error) = flood(port, to, sent, Wait::For(MOMENT))?;
        ensure!(matches!(error, Error::TimedOut), error);
        Ok(sent > 0 && !polls(port, PollFlags::POLLOUT)?)
    })?;
    Ok(sent)
}

fn drain(receiver: &mut Mailbox, from: Address, chunks: usize) -> Result<()> {
    (0..chunks).try_for_each(|n| receiver.expect(from, &payload(n, CHUNK_BYTES)))
}

/// Runs `work` in a thread that gets one signal after another until it is done.
fn under_signals<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    extern "C" fn do_nothing(_: i32) {}
    let action =
        SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: The handler does nothing.
    unsafe { sigaction(Signal::SIGUSR1, &action) }?;
    let (tell, told) = mpsc::channel();
    thread::scope(|scope| {
        let worker = scope.spawn(move || tell.send(pthread_self()).map(|()| work()));
        let target = told.recv()?;
        until("the work to end", || {
            // It fails only if the thread has just ended.
            let _ = pthread_kill(target, Signal::SIGUSR1);
            Ok(worker.is_finished())
        })?;
        Ok(worker.join().unwrap()?)
    })
}

#[test]
fn a_wait_lasts_for_its_timeout() -> Result<()> {
    let cluster = Cluster::start()?;
    let (sender, mut receiver, inbox) = (cluster.port(1)?, cluster.port(2)?, &mut Inbox::default());
    assert!(matches!(receiver.receive(inbox, Wait::Never), Err(Error::TimedOut)));
    let start = BootTime::now();
    assert!(matches!(receiver.receive(inbox, Wait::For(MOMENT)), Err(Error::TimedOut)));
    assert!(BootTime::now() >= start + MOMENT);

    // No round trip fits into no time.
    assert!(matches!(sender.send(receiver.address(), b"no", Wait::Never), Err(Error::TimedOut)));
    let (sent, start) = (clog(&sender, receiver.address())?, BootTime::now());
    let (sent, error) = flood(&sender, receiver.address(), sent, Wait::For(MOMENT))?;
    assert!(matches!(error, Error::TimedOut) && BootTime::now() >= start + MOMENT);

    // What timed out was not sent.
    drain(&mut receiver, sender.address(), sent)?;
    sender.send(receiver.address(), b"last", PATIENTLY)?;
    receiver.expect(sender.address(), b"last")
}

#[test]
fn readiness_is_level_triggered() -> Result<()> {
    let cluster = Cluster::start()?;
    let (sender, mut receiver) = (cluster.port(1)?, cluster.port(2)?);
    assert!(!polls(&*receiver, PollFlags::POLLIN)? && polls(&*sender, PollFlags::POLLOUT)?);

    let sent = clog(&sender, receiver.address())?;
    until("the first chunk", || polls(&*receiver, PollFlags::POLLIN))?;
    assert!(polls(&*receiver, PollFlags::POLLIN)?, "looking uses nothing up");
    drain(&mut receiver, sender.address(), sent)?;
    assert!(!polls(&*receiver, PollFlags::POLLIN)?);
    until("room to send", || polls(&*sender, PollFlags::POLLOUT))
}

#[test]
fn one_thread_drives_both_ends_with_epoll() -> Result<()> {
    const CHUNKS: usize = 64;
    let cluster = Cluster::start()?;
    let (sender, receiver) = (cluster.port(1)?, cluster.port(2)?);
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    epoll.add(&*sender, EpollEvent::new(EpollFlags::EPOLLOUT, 0))?;
    epoll.add(&*receiver, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;

    let (mut sent, mut received, mut inbox) = (0, 0, Inbox::default());
    while received < CHUNKS {
        let mut ready = [EpollEvent::empty()];
        assert_eq!(epoll.wait(&mut ready, PollTimeout::try_from(PATIENCE)?)?, 1);
        if ready[0].events() == EpollFlags::EPOLLIN {
            for delivery in receiver.receive(&mut inbox, Wait::Never)? {
                let expected = Got::Message(sender.address(), payload(received, CHUNK_BYTES));
                assert!(Got::from(delivery) == expected, "chunk {received} differs");
                received += 1;
            }
            continue;
        }
        match sender.send(receiver.address(), &payload(sent, CHUNK_BYTES), Wait::Never) {
            Err(Error::TimedOut) => continue,
            outcome => outcome?,
        }
        sent += 1;
        if sent == CHUNKS {
            epoll.delete(&*sender)?;
        }
    }
    Ok(())
}

#[test]
fn a_signal_interrupts_any_wait_and_loses_nothing() -> Result<()> {
    let cluster = Cluster::start()?;
    let (node, sender, mut receiver) = (cluster.node(1)?, cluster.port(1)?, cluster.port(2)?);
    let (from, to) = (sender.address(), receiver.address());
    assert!(matches!(under_signals(|| node.next_event(PATIENTLY))?, Err(Error::Interrupted)));
    let receive = || receiver.receive(&mut Inbox::default(), PATIENTLY).map(drop);
    assert!(matches!(under_signals(receive)?, Err(Error::Interrupted)));

    let sent = clog(&sender, to)?;
    let (sent, error) = under_signals(|| flood(&sender, to, sent, PATIENTLY))??;
    assert!(matches!(error, Error::Interrupted));

    under_signals(|| {
        for n in 0..sent {
            while let Err(error) = receiver.expect(from, &payload(n, CHUNK_BYTES)) {
                ensure!(matches!(error.downcast_ref(), Some(Error::Interrupted)), error);
            }
        }
        Ok(())
    })??;
    sender.send(to, b"last", PATIENTLY)?;
    receiver.expect(from, b"last")
}

#[test]
fn one_thread_sends_while_another_receives() -> Result<()> {
    const COUNT: usize = 300;
    let cluster = Cluster::start()?;
    let (port, mut echo) = (cluster.port(1)?, cluster.port(2)?);
    let (message, there) = (|n| payload(n, n * 100), echo.address());
    thread::scope(|scope| {
        let sending =
            scope.spawn(|| (0..COUNT).try_for_each(|n| port.send(there, &message(n), PATIENTLY)));
        let echoing = scope.spawn(|| {
            (0..COUNT).try_for_each(|n| {
                echo.expect(port.address(), &message(n))?;
                anyhow::Ok(echo.send(port.address(), &message(n), PATIENTLY)?)
            })
        });
        let (mut back, mut inbox) = (Vec::new(), Inbox::default());
        while back.len() < COUNT {
            back.extend(port.receive(&mut inbox, PATIENTLY)?.map(Got::from));
        }
        assert!(back.into_iter().eq((0..COUNT).map(|n| Got::Message(there, message(n)))));
        sending.join().unwrap()?;
        echoing.join().unwrap()
    })
}

#[test]
fn a_stalled_reader_holds_back_only_its_own_senders() -> Result<()> {
    const CHUNKS: usize = 64;
    let cluster = Cluster::start()?;
    let (sender, mut stalled, mut lively) = (cluster.port(1)?, cluster.port(2)?, cluster.port(2)?);
    let (from, stuck, free) = (sender.address(), stalled.address(), lively.address());
    let sent = clog(&sender, stuck)?;

    let send = |to, numbers: std::ops::Range<usize>| {
        numbers.into_iter().try_for_each(|n| sender.send(to, &payload(n, CHUNK_BYTES), PATIENTLY))
    };
    thread::scope(|scope| {
        // Two threads wait on one port, and neither may take the other's wake-up.
        let held_back = scope.spawn(|| send(stuck, sent..sent + CHUNKS));
        let flowing = scope.spawn(|| send(free, 0..CHUNKS));
        drain(&mut lively, from, CHUNKS)?;
        flowing.join().unwrap()?;
        assert!(!held_back.is_finished());

        let ports = cluster.node(2)?.ports()?;
        let unread = ports.iter().find(|port| port.address == stuck).unwrap().inbound_bytes;
        assert!((CHUNK_BYTES..=INBOUND_LIMIT).contains(&(unread as usize)));
        let node = cluster.node(1)?;
        until("the sender to hold nothing", || Ok(node.counters()?.outbound_bytes == 0))?;

        drain(&mut stalled, from, sent + CHUNKS)?;
        Ok(held_back.join().unwrap()?)
    })
}

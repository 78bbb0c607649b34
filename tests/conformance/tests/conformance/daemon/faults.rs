//! What the module cannot suffer: programs that outlive their node's daemon.

use anyhow::Result;
use hidra::{Cause, Error, EventKind, Gone, Inbox};
use hidra_conformance::{await_event, until, Cluster, Election, Got, PATIENTLY};
use nix::sys::signal::Signal;

/// Ends node 1's daemon, and returns why the others think that it left.
fn end_by(signal: Signal) -> Result<Cause> {
    let cluster = Cluster::start()?;
    let (node, witness) = (cluster.node(1)?, cluster.node(2)?);
    let (port, mut watcher) = (cluster.port(1)?, cluster.port(2)?);
    let lease = node.lease()?;
    watcher.watch(port.address(), PATIENTLY)?;
    cluster.signal_daemon(1, signal)?;

    // Its owner is alive, so it must not be said to have died.
    assert_eq!(watcher.take()?, Got::Gone(port.address(), Gone::NodeLeft));
    assert!(!lease.may_serve() && !port.may_serve());
    until("the daemon to exit", || Ok(matches!(node.status(), Err(Error::DaemonGone))))?;
    assert!(matches!(node.next_event(PATIENTLY), Err(Error::DaemonGone)));
    assert!(matches!(port.receive(&mut Inbox::default(), PATIENTLY), Err(Error::Fenced)));
    assert!(matches!(port.send(watcher.address(), b"", PATIENTLY), Err(Error::Fenced)));
    await_event(&witness, |event| match event {
        EventKind::View { cause, .. } => Some(cause),
        _ => None,
    })
}

#[test]
fn a_terminated_daemon_says_goodbye() -> Result<()> {
    assert_eq!(end_by(Signal::SIGTERM)?, Cause::Goodbye);
    Ok(())
}

#[test]
fn the_leases_of_a_killed_daemon_end_before_it_is_excluded() -> Result<()> {
    assert_eq!(end_by(Signal::SIGKILL)?, Cause::Silence);
    Ok(())
}

#[test]
fn a_stopped_daemon_is_excluded_and_rejoins() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut port = cluster.port(1)?;
    cluster.signal_daemon(1, Signal::SIGSTOP)?;
    cluster.agree(&[2, 3])?;
    assert!(!port.may_serve());
    cluster.signal_daemon(1, Signal::SIGCONT)?;
    assert_eq!(port.take()?, Got::Fenced(Gone::NodeLeft));
    cluster.agree(&[1, 2, 3])?;
    assert!(!port.may_serve());
    Ok(())
}

#[test]
fn elected_copies_never_overlap_whatever_befalls_their_daemons() -> Result<()> {
    let mut cluster = Cluster::start()?;
    let mut election = Election::start(&cluster)?;
    let mut reign = election.next_reign()?;
    for signal in [Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGTERM] {
        let victim = reign.node;
        cluster.signal_daemon(victim, signal)?;
        reign = election.next_reign()?;
        assert_ne!(reign.node, victim);
        match signal {
            Signal::SIGSTOP => cluster.signal_daemon(victim, Signal::SIGCONT)?,
            _ => cluster.replace_daemon(victim)?,
        }
        cluster.agree(&[1, 2, 3])?;
        let node = cluster.node(victim)?;
        until("its contender to be back in line", || Ok(node.group_members()?.len() == 3))?;
    }
    Ok(())
}

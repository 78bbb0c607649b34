//! How a port learns that another is gone.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use hidra::{Address, Error, Gone, Inbox, PortOptions};
use hidra_conformance::{polls, until, Cluster, Got, Mailbox, PATIENTLY};
use nix::poll::PollFlags;

use crate::payload;

fn last_words() -> impl Iterator<Item = Vec<u8>> {
    (0..20).map(|n| payload(n, n * 1000))
}

/// Has a port on node 2 speak to watchers on nodes 1 and 2, and then meet its `end`.
fn gone_follows_the_last_message(
    options: PortOptions,
    end: impl FnOnce(Mailbox) -> Result<()>,
    reason: Gone,
) -> Result<()> {
    let cluster = Cluster::start()?;
    let watchers = [cluster.port(1)?, cluster.port(2)?];
    let port = cluster.port_with(2, options)?;
    let address = port.address();
    for watcher in &watchers {
        watcher.watch(address, PATIENTLY)?;
        for words in last_words() {
            port.check_in()?;
            port.send(watcher.address(), &words, PATIENTLY)?;
        }
    }
    end(port)?;
    for mut watcher in watchers {
        last_words().try_for_each(|words| watcher.expect(address, &words))?;
        assert_eq!(watcher.take()?, Got::Gone(address, reason));
        assert!(watcher.is_empty());
        assert!(matches!(watcher.watch(address, PATIENTLY), Err(Error::PortClosed(_))));
    }
    Ok(())
}

#[test]
fn a_port_closes() -> Result<()> {
    let close = |port: Mailbox| {
        port.close()?;
        assert!(matches!(port.receive(&mut Inbox::default(), PATIENTLY), Err(Error::Fenced)));
        Ok(())
    };
    gone_follows_the_last_message(PortOptions::default(), close, Gone::Closed)
}

#[test]
fn a_port_dies() -> Result<()> {
    gone_follows_the_last_message(PortOptions::default(), |_dropped| Ok(()), Gone::Died)
}

#[test]
fn a_port_misses_a_check_in() -> Result<()> {
    let hang = |mut port: Mailbox| {
        assert_eq!(port.take()?, Got::Fenced(Gone::MissedCheckIn));
        assert!(port.lease().is_none() && matches!(port.check_in(), Err(Error::Fenced)));
        Ok(())
    };
    let promise = PortOptions::default().check_in(Duration::from_secs(2));
    gone_follows_the_last_message(promise, hang, Gone::MissedCheckIn)
}

#[test]
fn a_port_that_checks_in_outlives_one_that_does_not() -> Result<()> {
    let cluster = Cluster::start()?;
    let promise = PortOptions::default().check_in(Duration::from_secs(2));
    let (faithful, idle) = (cluster.port_with(1, promise)?, cluster.port_with(1, promise)?);
    until("the younger one to be fenced", || {
        Ok(faithful.check_in().map(|()| idle.lease().is_none())?)
    })?;
    assert!(faithful.may_serve());
    Ok(())
}

#[test]
fn a_node_goes_down() -> Result<()> {
    let cluster = Cluster::start()?;
    let (mut prompt, mut slow, mut port) = (cluster.port(1)?, cluster.port(2)?, cluster.port(3)?);
    let (address, gone) = (port.address(), Got::Gone(port.address(), Gone::NodeLeft));
    for watcher in [&slow, &prompt] {
        watcher.watch(address, PATIENTLY)?;
        last_words().try_for_each(|words| port.send(watcher.address(), &words, PATIENTLY))?;
    }
    last_words().try_for_each(|words| prompt.expect(address, &words))?;
    cluster.down(3)?;
    assert_eq!(port.take()?, Got::Fenced(Gone::NodeLeft));
    assert_eq!(prompt.take()?, gone);

    // Nothing is delivered from a node that is out.
    cluster.agree(&[1, 2])?;
    assert_eq!(slow.take()?, gone);
    assert!(prompt.is_empty() && slow.is_empty());

    // An address dies with its node's stay, and a fenced port stays so.
    cluster.up(3)?;
    cluster.agree(&[1, 2, 3])?;
    assert!(matches!(prompt.send(address, b"", PATIENTLY), Err(Error::Unreachable(3))));
    assert!(matches!(port.send(prompt.address(), b"", PATIENTLY), Err(Error::Fenced)));
    let mut successor = cluster.port(3)?;
    prompt.send(successor.address(), b"welcome", PATIENTLY)?;
    successor.expect(prompt.address(), b"welcome")
}

#[test]
fn sending_fails_until_gone_is_read() -> Result<()> {
    let cluster = Cluster::start()?;
    let (options, service) = (PortOptions::default().service(7), Address::service(2, 7));
    let (mut client, first) = (cluster.port(1)?, cluster.port_with(2, options)?);
    client.send(service, b"lost", PATIENTLY)?;
    first.close()?;
    let mut second = cluster.port_with(2, options)?;
    until("word of the first", || polls(&*client, PollFlags::POLLIN))?;

    assert!(matches!(client.send(service, b"blind", PATIENTLY), Err(Error::PortClosed(_))));
    assert!(matches!(client.take()?, Got::Gone(_, Gone::Closed)));
    client.send(service, b"again", PATIENTLY)?;
    second.expect(client.address(), b"again")
}

#[test]
fn a_sender_that_is_held_back_learns_that_its_reader_died() -> Result<()> {
    let cluster = Cluster::start()?;
    let (sender, reader) = (cluster.port(1)?, cluster.port(2)?);
    let (to, chunk) = (reader.address(), payload(0, 1 << 20));
    sender.send(to, &chunk, PATIENTLY)?;
    let error = thread::scope(|scope| {
        let sending =
            scope.spawn(|| (0..128).find_map(|_| sender.send(to, &chunk, PATIENTLY).err()));
        until("the sender to wait", || Ok(!polls(&*sender, PollFlags::POLLOUT)?))?;
        drop(reader);
        anyhow::Ok(sending.join().unwrap())
    })?;
    assert!(matches!(error, Some(Error::PortClosed(_))), "{error:?}");
    Ok(())
}

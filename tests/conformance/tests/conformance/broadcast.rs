//! Ordered broadcast, through the library and `hidractl`.

use std::io::{BufRead, BufReader, Seek, Write};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use hidra::{Address, Broadcast, Delivery, Error, Gone, Wait, MAX_BROADCAST_BYTES};
use hidra_conformance::{Cluster, Running, PATIENCE, PATIENTLY};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};

use crate::payload;

/// A message, or a change with `None`.
type Item = (Address, Option<Vec<u8>>);

/// Receives until `is_last`, or until the member is expelled.
fn read(group: &Broadcast, mut is_last: impl FnMut(&Item) -> bool) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    loop {
        let received = match group.receive(PATIENTLY) {
            Err(Error::Expelled(_)) => return Ok(items),
            received => received?,
        };
        for delivery in received.iter() {
            items.push(match delivery {
                Delivery::Message { from, bytes } => (from, Some(bytes.to_vec())),
                Delivery::Joined { address, .. } | Delivery::Left { address, .. } => {
                    (address, None)
                }
                _ => unreachable!(),
            });
            if items.last().is_some_and(&mut is_last) {
                return Ok(items);
            }
        }
    }
}

#[test]
fn all_deliver_one_sequence_through_the_loss_of_the_sequencer() -> Result<()> {
    const COUNT: usize = 300;
    let cluster = Cluster::start()?;
    let groups = [1, 2, 3].map(|id| cluster.broadcast(id, "news", PATIENCE).unwrap());
    let [doomed, second, third] = &groups;
    let message = |number| payload(number, number % 7 * 100);
    let send = |group: &Broadcast, numbers: std::ops::Range<usize>| {
        numbers.map(message).try_for_each(|it| group.send(&it, PATIENTLY))
    };
    groups.iter().try_for_each(|group| send(group, 0..COUNT / 2))?;
    doomed.flush(PATIENTLY)?;
    groups.iter().try_for_each(|group| send(group, COUNT / 2..COUNT))?;
    cluster.down(1)?;
    cluster.agree(&[2, 3])?;
    third.flush(PATIENTLY)?;
    second.send(b"end", PATIENTLY)?;

    let is_end = |item: &Item| item.1.as_deref() == Some(b"end");
    let [before, all, same] = groups.each_ref().map(|group| read(group, is_end).unwrap());
    assert!(all == same && all.starts_with(&before) && before.len() >= COUNT / 2);
    assert_eq!(all[..3], groups.each_ref().map(|group| (group.address(), None)));
    let of_third = all.iter().filter(|it| it.0 == third.address()).filter_map(|it| it.1.clone());
    assert!(of_third.eq((0..COUNT).map(message)));
    assert_eq!(all.iter().filter(|it| **it == (doomed.address(), None)).count(), 2);
    assert!(matches!(doomed.send(b"late", PATIENTLY), Err(Error::Expelled(_))));
    Ok(())
}

#[test]
fn the_descriptor_is_readable_just_while_receiving_would_not_wait() -> Result<()> {
    let cluster = Cluster::start()?;
    let is_readable = |group: &Broadcast, limit: Duration| {
        let limit = PollTimeout::try_from(limit).unwrap();
        poll(&mut [PollFd::new(group.as_fd(), PollFlags::POLLIN)], limit).unwrap() == 1
    };
    let [sender, polled] = [1, 2].map(|id| cluster.broadcast(id, "news", PATIENCE).unwrap());
    for _ in 0..2 {
        assert!(is_readable(&polled, PATIENCE) && is_readable(&polled, Duration::ZERO));
        assert!(polled.receive(Wait::Never)?.iter().next().is_some());
        assert!(!is_readable(&polled, Duration::ZERO));
        sender.send(b"next", PATIENTLY)?;
    }
    read(&polled, |it| it.1.is_some())?;
    cluster.down(2)?;
    assert!(is_readable(&polled, PATIENCE));
    assert!(matches!(polled.receive(Wait::Never), Err(Error::Expelled(_))));
    Ok(())
}

#[test]
fn a_member_that_does_not_read_holds_back_the_senders_until_it_is_expelled() -> Result<()> {
    let cluster = Cluster::start()?;
    let sender = cluster.broadcast(1, "news", PATIENCE)?;
    let large = payload(1, MAX_BROADCAST_BYTES + 1);
    assert!(matches!(sender.send(&large, Wait::Never), Err(Error::BroadcastTooLarge)));
    let idler = cluster.broadcast(2, "news", Duration::from_secs(3))?;
    let items = thread::scope(|scope| {
        let reader = scope.spawn(|| read(&sender, |it| it.1.as_deref() == Some(b"second")));
        sender.send(&large[1..], PATIENTLY)?;
        read(&idler, |it| it.0 == idler.address())?;
        sender.flush(PATIENTLY)?;
        sender.send(b"second", PATIENTLY)?;
        reader.join().unwrap()
    })?;
    assert_eq!(items.iter().filter(|it| it.1.is_some()).count(), 2);
    sender.flush(PATIENTLY)?;
    read(&idler, |_| false)?;
    assert!(matches!(idler.receive(Wait::Never), Err(Error::Expelled(Gone::MissedCheckIn))));
    Ok(())
}

#[test]
fn hidractl_sends_and_listens() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut listen = cluster.hidractl(1)?;
    listen.args(["broadcast", "listen", "news", "--count", "4"]);
    let mut listener = Running::start(listen.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let mut lines = BufReader::new(listener.take_output()?.0).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().ends_with(" joined"));

    cluster.run(2, "broadcast send news first")?;
    let mut input = tempfile::tempfile()?;
    input.write_all(b"second\r\n\n\x1b[2Jlast")?;
    input.rewind()?;
    assert!(cluster
        .hidractl(3)?
        .args(["broadcast", "send", "news"])
        .stdin(input)
        .status()?
        .success());
    let said = Vec::from_iter(lines.filter_map(|it| Some(it.split_once(' ')?.1.to_owned())));
    let messages =
        Vec::from_iter(said.iter().filter(|it| *it != "joined" && !it.starts_with("left")));
    assert_eq!(messages, ["first", "second", "", "\\u{1b}[2Jlast"]);
    cluster.refuses(1, &format!("broadcast listen {}", "x".repeat(59)), "cannot name a group")
}

//! Sending and receiving.

use std::thread;

use anyhow::Result;
use hidra::{
    Address, Error, Inbox, Message, NodeId, PortOptions, Wait, MAX_BATCH, MAX_MESSAGE_BYTES,
};
use hidra_conformance::{polls, until, Cluster, Got, PATIENTLY};
use nix::poll::PollFlags;

use crate::payload;

/// Around each size at which a backend changes its ways, and small ones behind the largest.
const SIZES: [usize; 20] = [
    0,
    1,
    7,
    8,
    256,
    257,
    1400,
    1500,
    8192,
    9001,
    65535,
    65536,
    65537,
    0,
    1 << 20,
    3,
    MAX_MESSAGE_BYTES,
    0,
    100,
    (1 << 20) + 1,
];

fn all_sizes_arrive(from: NodeId, to: NodeId) -> Result<()> {
    let cluster = Cluster::start()?;
    let (sender, mut receiver) = (cluster.port(from)?, cluster.port(to)?);
    let (source, destination) = (sender.address(), receiver.address());
    let messages: Vec<_> = SIZES.iter().enumerate().map(|(n, &size)| payload(n, size)).collect();
    thread::scope(|scope| {
        let sending = scope
            .spawn(|| messages.iter().try_for_each(|it| sender.send(destination, it, PATIENTLY)));
        messages.iter().try_for_each(|message| receiver.expect(source, message))?;
        anyhow::Ok(sending.join().unwrap()?)
    })?;
    assert!(receiver.is_empty());
    Ok(())
}

#[test]
fn messages_of_all_sizes_reach_another_node_intact_and_in_order() -> Result<()> {
    all_sizes_arrive(1, 2)
}

#[test]
fn messages_of_all_sizes_reach_the_same_node_intact_and_in_order() -> Result<()> {
    all_sizes_arrive(3, 3)
}

#[test]
fn batches_keep_their_order_for_each_destination() -> Result<()> {
    let cluster = Cluster::start()?;
    let sender = cluster.port(1)?;
    let mut receivers = [cluster.port(1)?, cluster.port(2)?, cluster.port(3)?];
    let mut random = fastrand::Rng::with_seed(1);
    // Runs of small messages, and now and then a large one.
    let plan = (0..1200).map(|n| {
        let most = if n % 97 == 0 { 100_000 } else { 400 };
        (n / 20 % 3, payload(n, random.usize(..most)))
    });
    let plan: Vec<_> = plan.collect();
    let batch: Vec<_> =
        plan.iter().map(|(to, bytes)| Message::new(receivers[*to].address(), bytes)).collect();

    let source = sender.address();
    thread::scope(|scope| {
        let sending = scope.spawn(|| {
            let (mut rest, mut longest) = (&batch[..], 0);
            while !rest.is_empty() {
                let sent = sender.send_many(rest, PATIENTLY)?;
                (rest, longest) = (&rest[sent..], longest.max(sent));
            }
            anyhow::Ok(longest)
        });
        plan.iter().try_for_each(|(to, bytes)| receivers[*to].expect(source, bytes))?;
        assert!((2..=MAX_BATCH).contains(&sending.join().unwrap()?));
        Ok(())
    })
}

#[test]
fn one_call_receives_a_whole_batch() -> Result<()> {
    let cluster = Cluster::start()?;
    let (sender, receiver, node) = (cluster.port(1)?, cluster.port(2)?, cluster.node(2)?);
    let before = node.counters()?.messages_received;
    assert_eq!(sender.send_many(&[Message::new(receiver.address(), b"x"); 20], PATIENTLY)?, 20);
    until("all to arrive", || Ok(node.counters()?.messages_received == before + 20))?;
    assert_eq!(receiver.receive(&mut Inbox::default(), PATIENTLY)?.count(), 20);
    Ok(())
}

#[test]
fn a_buffer_that_is_too_small_loses_nothing() -> Result<()> {
    let cluster = Cluster::start()?;
    let (sender, receiver) = (cluster.port(1)?, cluster.port(2)?);
    for (room, size) in [(0, 0), (8, 1), (64, 25), (4096, 200_000)] {
        let message = payload(room, size);
        sender.send(receiver.address(), &message, PATIENTLY)?;
        sender.send(receiver.address(), &message, PATIENTLY)?;
        for _ in 0..2 {
            let mut inbox = Inbox::with_capacity(room);
            let got: Vec<_> = receiver.receive(&mut inbox, PATIENTLY)?.map(Got::from).collect();
            assert_eq!(got, [Got::Message(sender.address(), message.clone())]);
        }
    }
    assert!(!polls(&*receiver, PollFlags::POLLIN)?);
    Ok(())
}

#[test]
fn one_call_sends_a_request_and_receives_its_reply() -> Result<()> {
    let cluster = Cluster::start()?;
    let (client, mut server) = (cluster.port(1)?, cluster.port(2)?);
    let (from, to, mut inbox) = (client.address(), server.address(), Inbox::with_capacity(64));
    for size in [0, 100, 200_000] {
        let message = payload(size, size);
        thread::scope(|scope| {
            let echo = scope.spawn(|| {
                server.expect(from, &message)?;
                anyhow::Ok(server.send(from, &message, PATIENTLY)?)
            });
            let got = client.send_and_receive(to, &message, &mut inbox, PATIENTLY)?.map(Got::from);
            assert_eq!(Vec::from_iter(got), [Got::Message(to, message.clone())]);
            echo.join().unwrap()
        })?;
    }

    // Only a failure to send is an error.
    assert_eq!(client.send_and_receive(to, b"unanswered", &mut inbox, Wait::Never)?.count(), 0);
    server.expect(from, b"unanswered")?;
    let refused = client.send_and_receive(Address::service(9, 7), b"", &mut inbox, PATIENTLY);
    assert!(matches!(refused, Err(Error::UnknownNode(9))) && server.is_empty());
    Ok(())
}

#[test]
fn a_service_answers_on_its_own_node() -> Result<()> {
    let cluster = Cluster::start()?;
    let echo = PortOptions::default().service(7);
    let mut client = cluster.port(1)?;
    for id in [1, 2] {
        let mut server = cluster.port_with(id, echo)?;
        assert!(matches!(cluster.port_with(id, echo), Err(Error::ServiceTaken(7))));
        client.send(Address::service(id, 7), b"question", PATIENTLY)?;
        server.expect(client.address(), b"question")?;
        server.send(client.address(), b"answer", PATIENTLY)?;
        client.expect(server.address(), b"answer")?;
        server.close()?;
        assert!(matches!(client.take()?, Got::Gone(gone, _) if (gone.node, gone.port) == (id, 7)));
        cluster.port_with(id, echo)?;
    }
    Ok(())
}

#[test]
fn each_way_for_a_send_to_fail_has_its_own_error() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    let (port, mut peer, closed) = (cluster.port(1)?, cluster.port(2)?, cluster.port(2)?);
    closed.close()?;
    let error = |to, size| port.send(to, &vec![0; size], PATIENTLY).unwrap_err();

    assert!(matches!(error(peer.address(), MAX_MESSAGE_BYTES + 1), Error::MessageTooLarge));
    assert!(matches!(error(Address::service(9, 7), 1), Error::UnknownNode(9)));
    assert!(matches!(error(Address::service(3, 7), 1), Error::Unreachable(3)));
    assert!(matches!(error(closed.address(), 1), Error::PortClosed(it) if it == closed.address()));
    assert!(matches!(error(Address::service(2, 7), 1), Error::PortClosed(_)));
    assert!(matches!(closed.send(port.address(), b"", PATIENTLY), Err(Error::Fenced)));
    assert!(matches!(cluster.port(3), Err(Error::NotMember)));

    // An error concerns a batch's first message, and spoils nothing.
    let batch = [peer.address(), Address::service(9, 7)].map(|to| Message::new(to, b"fine"));
    assert_eq!(port.send_many(&batch, PATIENTLY)?, 1);
    assert!(matches!(port.send_many(&batch[1..], PATIENTLY), Err(Error::UnknownNode(9))));
    peer.expect(port.address(), b"fine")
}

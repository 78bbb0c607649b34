//! Version 1 of the wire, byte for byte. A change here is a change of protocol.

use hidra_core::config::{Cluster, NodeConfig, Timing};
use hidra_core::node::{Identity, NodeId, NodeSet, PerNode};
use hidra_core::time::{Instant, Span};
use hidra_core::uapi::MIN_MTU;
use hidra_core::view::{Ballot, Cause, Seat, View};
use hidra_core::wire::control::{Barrier, Hold, Message, Roster, Table};
use hidra_core::wire::data::{self, Ack, Change, Flow, Load, Member, Notice, Record, Segment};
use hidra_core::wire::{Envelope, Field, Reader, Rejection, Writer, HEADER_BYTES};

fn id(number: u32) -> NodeId {
    NodeId::new(number).unwrap()
}

fn envelope(name: &str, timing: Timing, me: u32) -> Envelope {
    let nodes = (1..=3).map(|number| NodeConfig { id: id(number), votes: 1, address: &[] });
    let cluster = Cluster::new(name.as_bytes(), timing, 1500, id(1), nodes).unwrap();
    Envelope::new(&cluster, Identity { id: id(me), incarnation: 7 })
}

fn encode<'a>(field: &impl Field<'a>) -> Vec<u8> {
    let mut buffer = [0; 2000];
    let mut writer = Writer::new(&mut buffer);
    writer.put(field);
    writer.finish().unwrap().to_vec()
}

/// Checks both directions, and that no shorter prefix reads as the same. In `text`, `Z` stands for
/// the 15 zero bytes that start a small set of nodes, and `N` for the name "g".
#[track_caller]
fn check<T: Field<'static>>(value: T, text: &str) {
    let name = format!("67{}", "00".repeat(63));
    let digits = text.replace(' ', "").replace('Z', &"00".repeat(15)).replace('N', &name);
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    let bytes: &[u8] = Vec::from_iter((0..digits.len()).step_by(2).map(byte)).leak();
    assert_eq!(encode(&value), bytes);
    for length in 0..=bytes.len() {
        let again = Reader(&bytes[..length]).get::<T>().map(|read| encode(&read));
        assert_eq!(again.as_deref() == Ok(bytes), length == bytes.len());
    }
}

#[test]
fn control_messages() {
    const BALLOT: &str = "00000009 02 00000007";
    const VIEW: &str = "00000009 02 00000007 03 01 00 Z02 00000007 00000004";
    let node = Identity { id: id(2), incarnation: 7 };
    let (ballot, members) = (Ballot { round: 9, beginner: node }, NodeSet::of(id(2)));
    let mut view = View { ballot, cause: Cause::Silence(id(1)), members, ..View::default() };
    view.seats[id(2)] = Seat { incarnation: 7, joined: 4 };
    let view = Roster::of(Box::leak(Box::new(view)));
    let stamps = Box::leak(Box::<PerNode<Instant>>::default());
    stamps[id(2)] = Instant(0x33);
    let (stamp, remaining, echoes) = (Instant(0x11), Span(0x22), Table::of(members, stamps));
    let barrier = Barrier { step: 5, slowest: Some(id(3)) };
    let hold = Hold { view: 8, holders: members, remaining };

    check(Message::Join { round: 9, voter: true, reached: members }, "01 00000009 01 Z02");
    check(Message::Change { ballot }, &format!("02 {BALLOT}"));
    check(
        Message::Alive { ballot, voter: false, joined: 4, hold, last: view },
        &format!("03 {BALLOT} 00 00000004 00000008 Z02 0000000000000022 {VIEW}"),
    );
    check(Message::SetMem { wait: remaining, view }, &format!("04 0000000000000022 {VIEW}"));
    check(Message::NewMem { view }, &format!("05 {VIEW}"));
    check(Message::Step { ballot, barrier }, &format!("06 {BALLOT} 0005 03"));
    check(Message::EndS { ballot, next_step: 6, durable: true }, &format!("07 {BALLOT} 0006 01"));
    check(Message::EndP { ballot }, &format!("08 {BALLOT}"));
    check(Message::Ping { ballot }, &format!("09 {BALLOT}"));
    check(
        Message::Lease { ballot, barrier, stamp, remaining, echoes },
        &format!("0a {BALLOT} 0005 03 0000000000000011 0000000000000022 Z02 0000000000000033"),
    );
    check(
        Message::Echo {
            ballot,
            master_stamp: stamp,
            stamp: Instant(0x33),
            next_step: 6,
            suspect: None,
        },
        &format!("0b {BALLOT} 0000000000000011 0000000000000033 0006 00"),
    );
    check(Message::Here { view: 9, members }, "0c 00000009 Z02");
    check(Message::Outbid { ballot, round: 10 }, &format!("0d {BALLOT} 0000000a"));
    check(Message::Goodbye { view: 9 }, "0e 00000009");
    check(Message::Refuse { impostor: node }, "0f 02 00000007");
}

#[test]
fn segments_and_records() {
    const FLOW: &str = "00010001 00000005";
    const MEMBER: &str = "N 02 00000004 00010001 00000003";
    let ack = Ack { next: 1, latest: 2, kept: 0 };
    let bare = Segment { view: 9, since: 4, ack, load: None };
    check(bare, "00000009 00000004 00000001 00000002 00");
    let load = Some(Load { sequence: 5, transmission: 6, records: &[] });
    let fullest = Segment { ack: Ack { kept: 2, ..ack }, load, ..bare };
    check(fullest, "00000009 00000004 00000001 00000002 01 Z02 00000005 00000006");
    assert_eq!(HEADER_BYTES + encode(&fullest).len(), data::OVERHEAD_BYTES);

    let flow = Flow { from: 0x10001, to: 5 };
    check(Record::Open { flow }, &format!("01 {FLOW}"));
    check(Record::Messages { flow, bundle: &[0, 1, 0xaa] }, &format!("02 {FLOW} 0003 0001aa"));
    let fragment = Record::Fragment { flow, total: 300, bytes: &[0xaa] };
    check(fragment, &format!("03 {FLOW} 0000012c 0001 aa"));
    assert_eq!(encode(&fragment).len(), data::RECORD_HEADER_BYTES + 1);
    check(Record::Want { flow, credit: 1 }, &format!("04 {FLOW} 00000001"));
    check(Record::Return { flow, credit: 1 }, &format!("05 {FLOW} 00000001"));
    check(Record::Close { flow }, &format!("06 {FLOW}"));
    check(Record::Grant { flow, credit: 1 }, &format!("07 {FLOW} 00000001"));
    check(Record::Reset { flow, reason: 2 }, &format!("08 {FLOW} 00000002"));
    check(Record::Group { view: 9, notice: Notice::Fetch {} }, "09 00000009 05");

    let name = std::array::from_fn(|place| if place == 0 { b'g' } else { 0 });
    let member = Member { name, node: id(2), joined: 4, port: 0x10001, ticket: 3 };
    check(Notice::Request { change: Change::Join { member } }, &format!("01 01 {MEMBER}"));
    check(Change::Leave { node: id(2), ticket: 3, reason: 1 }, "02 02 00000003 00000001");
    check(Change::Evict { nodes: NodeSet(6) }, "03 Z06");
    let propose = Notice::Propose { lineage: 1, index: 2, made_in: 9, changes: &[] };
    check(propose, "02 00000001 0000000000000002 00000009 0000");
    check(Notice::Kept { index: 2 }, "03 0000000000000002");
    check(Notice::Commit { index: 2 }, "04 0000000000000002");
    check(Notice::Row { stamp: 8, member }, &format!("06 0000000000000008 {MEMBER}"));
    let fetched = Notice::Fetched { lineage: 1, index: 2, stamp: 8 };
    check(fetched, "07 00000001 0000000000000002 0000000000000008");
}

#[test]
fn the_header_admits_only_intact_frames_of_this_cluster_for_this_node() {
    let mut frame = [0; 60];
    let sent =
        envelope("a", Timing::DEFAULT, 1).seal(Some(id(2)), &mut frame, |it| it.put(&0xeeu8));
    let frame_bytes = &frame[..sent.unwrap().length];
    let (prefix, covered) = frame_bytes.split_at(7);
    assert_eq!(prefix, b"\x01\x00\x16\xed\xba\x63\x75");
    assert_eq!(covered, b"\xc1\xd0\x43\x30\x2d\xd8\x0d\x7f\x01\0\0\0\x07\x02\xee");

    // Ethernet's padding is no part of it.
    let receiver = envelope("a", Timing::DEFAULT, 2);
    assert_eq!(receiver.open(&frame).unwrap().body.0, [0xee]);
    for bit in 0..frame_bytes.len() * 8 {
        let mut damaged = frame;
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(receiver.open(&damaged).is_err(), "bit {bit}");
    }
    let refusal = |name, timing, me| envelope(name, timing, me).open(&frame).unwrap_err();
    assert_eq!(refusal("b", Timing::DEFAULT, 2), Rejection::OtherCluster);
    assert_eq!(refusal("a", Timing::FAST, 2), Rejection::OtherConfig(id(1)));
    assert_eq!(refusal("a", Timing::DEFAULT, 3), Rejection::Misaddressed);
}

#[test]
fn the_largest_control_frame_fits_the_smallest_mtu() {
    let view = View { members: NodeSet::ALL, ..View::default() };
    let hold = Hold { view: 0, holders: NodeSet::ALL, remaining: Span::ZERO };
    let alive = Message::Alive {
        ballot: view.ballot,
        voter: true,
        joined: 0,
        hold,
        last: Roster::of(&view),
    };
    assert!(HEADER_BYTES + encode(&alive).len() <= MIN_MTU as usize);
}

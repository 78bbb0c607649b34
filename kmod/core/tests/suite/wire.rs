//! Versions 1 and 2 of the wire, byte for byte. A change here is a change of protocol.

use hidra_core::charter::{Charter, CharterState, CharterTag, Revision};
use hidra_core::config::{NodeConfig, Timing};
use hidra_core::link::{Link, PerLink};
use hidra_core::node::{Identity, NodeId, NodeSet, PerNode};
use hidra_core::time::{Instant, Span};
use hidra_core::uapi::MIN_MTU;
use hidra_core::view::{Ballot, Cause, MemberEntry, View};
use hidra_core::wire::control::{Barrier, Hold, Message, Table, ViewRef};
use hidra_core::wire::data::{
    self, Ack, Change, Flow, GroupMember, Notice, Payload, Record, Segment,
};
use hidra_core::wire::probe::{ProbeMessage, Profile, SMALLEST_PROBE};
use hidra_core::wire::{Field, KeyId, Reader, ValueRef, Versions, Writer, HEADER_BYTES, TAG_BYTES};

fn id(number: u32) -> NodeId {
    NodeId::new(number).unwrap()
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
    view.entries[id(2)] = MemberEntry { incarnation: 7, joined: 4 };
    let view = ViewRef::of(Box::leak(Box::new(view)));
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
    check(Message::Goodbye { view: 9, orderly: true }, "0e 00000009 01");
    check(Message::Refuse { impostor: node }, "0f 02 00000007");

    // Version 2 adds these.
    check(
        Message::Extend { ballot, stamp, remaining, echoes },
        &format!("13 {BALLOT} 0000000000000011 0000000000000022 Z02 0000000000000033"),
    );
    check(
        Message::Extended { ballot, master_stamp: stamp, stamp: Instant(0x33) },
        &format!("14 {BALLOT} 0000000000000011 0000000000000033"),
    );
    check(Message::Barred { reason: 3, remaining }, "15 03 0000000000000022");
}

#[test]
fn segments_and_records() {
    const FLOW: &str = "00010001 00000005";
    const MEMBER: &str = "N 02 00000004 00010001 00000003";
    let ack = Ack { next: 1, latest: 2, kept: 0 };
    let bare = Segment { view: 9, since: 4, ack, payload: None };
    check(bare, "00000009 00000004 00000001 00000002 00");
    let payload = Some(Payload { sequence: 5, transmission: 6, is_followed: true, records: &[] });
    let fullest = Segment { ack: Ack { kept: 2, ..ack }, payload, ..bare };
    check(fullest, "00000009 00000004 00000001 00000002 03 Z02 00000005 00000006");
    assert_eq!(HEADER_BYTES + encode(&fullest).len() + TAG_BYTES, data::OVERHEAD_BYTES);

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
    let member = GroupMember { name, node: id(2), joined: 4, port: 0x10001, ticket: 3 };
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
fn charters_and_probes() {
    const CHARTER: &str = "00000000017d7840 000000000ee6b280 000003e8 01 Z05 Z04 02 01";
    let node_config = |number, votes, witness| NodeConfig { id: id(number), votes, witness };
    let node_configs = [node_config(3, 1, true), node_config(1, 2, false)];
    let charter = Charter::new(Timing::DEFAULT, 1000, id(1), node_configs).unwrap();
    let mut charters = CharterState::settled(4, charter.clone());
    check(charters.clone(), &format!("00000004 {CHARTER} 00"));
    check(charters.charter_tag(), "30fdca0281a33f64 01");
    charters.pending = Some(Revision::new(9, charter));
    let charters = ValueRef::Memory(Box::leak(Box::new(charters)));
    check(
        Message::Charter { accepted: 10, installed: 9, charters },
        &format!("10 0000000a 00000009 00000004 {CHARTER} 01 00000009 {CHARTER} 00"),
    );

    const PROFILE: &str = "01 02 0000000a 0000000b 0000000a 000003e8 Z06 Z04";
    let profile = Profile {
        versions: Versions { oldest: 1, newest: 2 },
        keys: [KeyId(10), KeyId(11)],
        key_in_use: KeyId(10),
        watchdog_ms: 1000,
        hears: PerLink([NodeSet(6), NodeSet(4)]),
    };
    let (stamp, probe) = (Instant(0x11), ProbeMessage::Probe { stamp: Instant(0x11), profile });
    check(probe, &format!("11 0000000000000011 {PROFILE}"));
    assert_eq!(HEADER_BYTES + encode(&probe).len() + TAG_BYTES, SMALLEST_PROBE.into());
    check(
        ProbeMessage::Answer { asker: [0xaa; 12], stamp, link: Link::Second, size: 1500, profile },
        &format!("12 {} 0000000000000011 01 05dc {PROFILE}", "aa".repeat(12)),
    );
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
        last: ViewRef::of(&view),
    };
    let charter_tag = encode(&CharterTag { digest: 0, settled: true });
    assert!(
        HEADER_BYTES + encode(&alive).len() + charter_tag.len() + TAG_BYTES <= MIN_MTU as usize
    );
}

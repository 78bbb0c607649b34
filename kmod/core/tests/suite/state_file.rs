//! The state file: every version opens for ever, and damage is never taken for a node without a past.

use hidra_core::charter::{Charter, CharterState, Revision};
use hidra_core::config::{NodeConfig, Timing};
use hidra_core::errno::Errno;
use hidra_core::host::crc32c;
use hidra_core::membership::monitor::Monitor;
use hidra_core::membership::stable::{Record, FILE_BYTES, RECORD_BYTES, SLOT_OFFSETS};
use hidra_core::node::{NodeId, NodeSet};
use hidra_core::time::Instant;
use hidra_core::view::View;
use hidra_core::wire::control::ViewRef;
use hidra_core::wire::ValueRef;

/// The body of a record, but for its version.
const BODY: &[u8] = b"\xaa\xbb\xcc\xdd\x02\0\0\0\x07\x01\0\0\0\0\x0f\0\0\0\
    \0\0\0\x09\x01\0\0\0\x03\x03\x03\0\
    \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x03\
    \0\0\0\x03\0\0\0\x01\0\0\0\x07\0\0\0\x04";

/// What version 2 adds: the charter of generation 5, with nodes 1 and 2, and none pending.
const CHARTERS: &[u8] = b"\0\0\0\x05\0\0\0\0\x01\x7d\x78\x40\0\0\0\0\x0e\xe6\xb2\x80\0\0\0\0\x02\
    \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x03\
    \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x04\0";

/// What version 3 adds: the digest of that charter, and no earlier ones.
const CHARTER_HISTORY: &[u8] = b"\x3a\xf4\xca\x67\x66\xb5\x1a\x72";

fn file(version: u32) -> Vec<u8> {
    let parts = [&version.to_be_bytes()[..], BODY, CHARTERS, CHARTER_HISTORY];
    let mut body = parts[..=version.min(3) as usize].concat();
    body.resize(RECORD_BYTES - 12, 0);
    let record = [&b"HIDRAst\n"[..], &crc32c(0, &body).to_be_bytes(), &body].concat();
    let mut file = vec![0; FILE_BYTES];
    SLOT_OFFSETS.iter().for_each(|&at| file[at..][..RECORD_BYTES].copy_from_slice(&record));
    file
}

#[test]
fn version_1_opens_whole_and_is_written_the_same() {
    let file = file(1);
    let record = Record::load(&file).unwrap().unwrap();
    assert_eq!((record.cluster, record.node.id.get(), record.node.incarnation), (0xaabbccdd, 2, 7));
    assert_eq!((record.voter, record.hold.0, record.accepted.ballot.round), (true, 0x0f000000, 9));
    assert_eq!(record.accepted.entries.get(NodeId::new(2).unwrap()).unwrap().joined, 4);

    let mut written = [0xff; RECORD_BYTES];
    record.store(&mut written);
    assert_eq!(written, file[..RECORD_BYTES]);
}

#[test]
fn version_2_adds_the_charter_which_wins_over_the_one_given() {
    let two = NodeId::new(2).unwrap();
    let node_config = NodeConfig { id: two, votes: 1, witness: false };
    let given = Charter::new(Timing::FAST, 0, two, [node_config]).unwrap();
    let start = |file: &[u8]| Monitor::new(Instant::ZERO, 0xaabbccdd, &given, two, file, false);
    assert_eq!(start(&file(1)).unwrap().charters().charter(), &given);

    let file = file(2);
    let Revision { generation, charter, .. } = start(&file).unwrap().charters().current.clone();
    assert_eq!((generation, charter.timing, charter.tie_breaker), (5, Timing::DEFAULT, two));
    assert_eq!((charter.nodes.0, charter.votes[two]), (3, 4));

    let mut written = [0xff; RECORD_BYTES];
    Record::load(&file).unwrap().unwrap().store(&mut written);
    assert_eq!(written, file[..RECORD_BYTES]);
}

#[test]
fn version_3_adds_the_charters_that_the_node_has_run_under() {
    let file = file(3);
    let record = Record::load(&file).unwrap().unwrap();
    let charter = record.charters.unwrap().get().unwrap().current.charter;
    assert!(record.charter_history.unwrap().has(&charter));
    assert!(!record.charter_history.unwrap().has(&Charter { watchdog_ms: 9000, ..charter }));

    let mut written = [0xff; RECORD_BYTES];
    record.store(&mut written);
    assert_eq!(written, file[..RECORD_BYTES]);
}

#[test]
fn the_largest_record_fits() {
    let node_config = |id| NodeConfig { id, votes: 7, witness: false };
    let charter =
        Charter::new(Timing::FAST, 0, NodeId::FIRST, NodeSet::ALL.into_iter().map(node_config));
    let mut charters = CharterState::settled(1, charter.unwrap());
    charters.pending = Some(Revision::new(2, charters.charter().clone()));
    let (file, view) = (file(3), View { members: NodeSet::ALL, ..View::default() });
    let (accepted, small) = (ViewRef::of(&view), Record::load(&file).unwrap().unwrap());
    let mut written = [0; RECORD_BYTES];
    Record { accepted, charters: Some(ValueRef::Memory(&charters)), ..small }.store(&mut written);
    assert_eq!(Record::load(&written).unwrap().unwrap().charters.unwrap().get(), Ok(charters));
}

#[test]
fn one_damaged_copy_is_survived_and_two_are_reported() {
    for place in 0..RECORD_BYTES {
        let mut file = file(1);
        file[place] ^= 1;
        assert_eq!(Record::load(&file).unwrap().unwrap().node.incarnation, 7);
        file[SLOT_OFFSETS[1] + place] ^= 1;
        assert_eq!(Record::load(&file).unwrap_err(), Errno::Damaged);
    }
    assert_eq!(Record::load(&file(1)[..100]).unwrap_err(), Errno::Damaged);
    assert_eq!(Record::load(&[0; FILE_BYTES]).unwrap_err(), Errno::Damaged);
}

#[test]
fn only_an_empty_file_has_no_past_and_a_later_version_is_named() {
    assert!(Record::load(&[]).unwrap().is_none());
    assert_eq!(Record::load(&file(4)).unwrap_err(), Errno::LaterRelease);
}

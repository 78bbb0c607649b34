//! The state file: version 1 opens for ever, and damage is never taken for a node without a past.

use hidra_core::errno::Errno;
use hidra_core::host::crc32c;
use hidra_core::membership::stable::{Record, FILE_BYTES, RECORD_BYTES, SLOT_OFFSETS};
use hidra_core::node::NodeId;

/// The body of a record, but for its version.
const BODY: &[u8] = b"\xaa\xbb\xcc\xdd\x02\0\0\0\x07\x01\0\0\0\0\x0f\0\0\0\
    \0\0\0\x09\x01\0\0\0\x03\x03\x03\0\
    \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x03\
    \0\0\0\x03\0\0\0\x01\0\0\0\x07\0\0\0\x04";

fn file(version: u32) -> Vec<u8> {
    let mut body = [&version.to_be_bytes(), BODY].concat();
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
    assert_eq!(record.accepted.seats.get(NodeId::new(2).unwrap()).unwrap().joined, 4);

    let mut written = [0xff; RECORD_BYTES];
    record.store(&mut written);
    assert_eq!(written, file[..RECORD_BYTES]);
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
    assert_eq!(Record::load(&file(2)).unwrap_err(), Errno::LaterRelease);
}

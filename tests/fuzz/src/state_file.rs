//! The state file. What loads must be stored the same again, and a node must be able to run on it.

use hidra_core::host::crc32c;
use hidra_core::membership::stable::{Record, FILE_BYTES, RECORD_BYTES, SLOT_OFFSETS};

use crate::cluster::Cluster;
use crate::input::Input;
use crate::setup::UpRequest;
use crate::Outcomes;

const CHECKSUM: std::ops::Range<usize> = 8..12;

/// The first three bytes say which copies are intact, and how long the file is. The rest is the
/// front of a record.
pub fn run(input: &[u8]) -> Outcomes {
    let mut input = Input(input);
    let is_summed = SLOT_OFFSETS.map(|_| !input.flag());
    let length = input.pick(&[FILE_BYTES, FILE_BYTES - 1, RECORD_BYTES, RECORD_BYTES - 1, 1]);
    let front = input.take(RECORD_BYTES);
    let mut file = vec![0; FILE_BYTES];
    for (offset, is_summed) in SLOT_OFFSETS.into_iter().zip(is_summed) {
        let copy = &mut file[offset..][..RECORD_BYTES];
        copy[..front.len()].copy_from_slice(front);
        let checksum = crc32c(u32::from(!is_summed), &copy[CHECKSUM.end..]);
        copy[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
    }
    file.truncate(length);

    let Ok(record) = Record::load(&file) else { return Outcomes::of(false) };
    assert!(is_summed.contains(&true), "a file with two damaged copies loaded");
    let mut stored = [0; RECORD_BYTES];
    record.expect("the file is not empty").store(&mut stored);
    let used = stored.iter().rposition(|&byte| byte != 0).unwrap_or(0) + 1;
    let copy = &file[..RECORD_BYTES];
    assert_eq!(stored[CHECKSUM.end..used], copy[CHECKSUM.end..used]);

    // Beside new nodes, which hear all that it remembers.
    let mut cluster = Cluster::new(UpRequest::usual(false, false));
    cluster.nodes[0].file.0.replace(file);
    let started = cluster.start(0, &cluster.usual.clone());
    if started.is_ok() {
        (1..cluster.nodes.len()).for_each(|place| cluster.start_as_usual(place));
        cluster.run_for(20);
    }
    Outcomes::of(started.is_ok())
}

/// The first node's file, at each stage of forming a view.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut cluster = Cluster::new(UpRequest::usual(false, false));
    (0..cluster.nodes.len()).for_each(|place| cluster.start_as_usual(place));
    let seed = |_| {
        let seed = [&[0; 3], &cluster.nodes[0].file.0.borrow()[..256]].concat();
        cluster.run_for(20);
        seed
    };
    (0..2).map(seed).collect()
}

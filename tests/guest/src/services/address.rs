//! Who has a floating address, as the host sees it.
//!
//! The host hands each node the same numbered pings for the address, and records the answers. One ping can
//! be answered twice if the address moves just then, but two in a row cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{ensure, Result};
use hidra_lab::{read_capture, Lab, Link};
use tempfile::NamedTempFile;

use super::OUTSIDER;

const PERIOD: Duration = Duration::from_millis(20);
const MARK: &[u8; 4] = b"host";

/// It pings until it is dropped.
pub struct AddressWatch {
    capture: NamedTempFile,
    _running: mpsc::Sender<()>,
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u32 = bytes.chunks(2).map(|it| u32::from(u16::from_be_bytes([it[0], it[1]]))).sum();
    (!((sum % 0xffff) as u16)).to_be_bytes()
}

fn ping(node: usize, address: Ipv4Addr, number: u32) -> Vec<u8> {
    let mac = |guest: usize| [2, 0, 0, 0, 1, guest as u8];
    let mut ip = [
        &[0x45, 0, 0, 36, 0, 0, 0, 0, 64, 1, 0, 0, 192, 0, 2, OUTSIDER as u8][..],
        &address.octets(),
    ]
    .concat();
    let mut echo = [&[8, 0, 0, 0, 0, 0, 0, 0][..], MARK, &number.to_be_bytes()].concat();
    let sums = [checksum(&ip), checksum(&echo)];
    ip[10..12].copy_from_slice(&sums[0]);
    echo[2..4].copy_from_slice(&sums[1]);
    [&mac(node)[..], &mac(OUTSIDER), &[8, 0], &ip, &echo].concat()
}

impl AddressWatch {
    /// Starts to watch the public link.
    pub fn start(lab: &Arc<Lab>, address: &str) -> Result<Self> {
        let (capture, address, (running, dropped)) =
            (NamedTempFile::new()?, address.parse()?, mpsc::channel());
        lab.switch_of(Link::Second)?.capture(capture.path())?;
        let lab = Arc::downgrade(lab);
        thread::spawn(move || {
            for number in
                (0..).take_while(|_| dropped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout))
            {
                let Some(lab) = lab.upgrade() else { return };
                lab.nodes().for_each(|node| {
                    _ = lab.switches()[1].replay(OUTSIDER, node, &ping(node, address, number))
                });
            }
        });
        Ok(Self { capture, _running: running })
    }

    /// The nodes that have answered each ping.
    pub fn answers(&self) -> Result<BTreeMap<u32, BTreeSet<usize>>> {
        let mut answers = BTreeMap::<_, BTreeSet<_>>::new();
        for frame in read_capture(self.capture.path())? {
            if frame.len() == 50 && frame[34] == 0 && frame[42..46] == *MARK {
                answers
                    .entry(u32::from_be_bytes(frame[46..].try_into()?))
                    .or_default()
                    .insert(frame[11].into());
            }
        }
        Ok(answers)
    }

    /// The nodes that have had the address, in order. It fails if two ever had it at once.
    pub fn holders(&self) -> Result<Vec<usize>> {
        let answers = self.answers()?;
        for (number, nodes) in answers.iter().filter(|it| it.1.len() > 1) {
            ensure!(
                answers.get(&(number + 1)).is_none_or(|it| it.len() == 1),
                "the address has had two holders: {nodes:?}"
            );
        }
        let mut holders =
            Vec::from_iter(answers.values().filter(|it| it.len() == 1).flatten().copied());
        holders.dedup();
        Ok(holders)
    }
}

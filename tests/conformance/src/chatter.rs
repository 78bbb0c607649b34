//! Traffic that goes on in the background, and notices any disturbance.

use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::NodeId;

use crate::{Cluster, Mailbox, PATIENTLY};

/// Between rounds, so that an emulated guest has time for the test itself.
const PAUSE: Duration = Duration::from_millis(40);
/// The longer one takes two frames.
const LENGTHS: [usize; 2] = [16, 2000];

/// A ring of ports that watch each other and pass numbered messages, until this is dropped. A message
/// that is lost, repeated, changed or out of order is a failure, and so is any notice.
pub struct Chatter {
    rounds: Receiver<Result<()>>,
}

impl Chatter {
    /// Returns once messages flow among these nodes.
    pub fn start(cluster: &Cluster, ids: &[NodeId]) -> Result<Self> {
        let ring = ids.iter().map(|&id| cluster.port(id)).collect::<Result<Vec<_>, _>>()?;
        for (port, next) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            port.watch(next.address(), PATIENTLY)?;
        }
        let (report, rounds) = mpsc::sync_channel(0);
        thread::spawn(move || chat(ring, &report).map_err(|error| report.send(Err(error))));
        let chatter = Self { rounds };
        chatter.check().map(|()| chatter)
    }

    /// Waits for a whole round that began after this call. Fails if any so far went wrong.
    pub fn check(&self) -> Result<()> {
        (0..2).try_for_each(|_| self.rounds.recv().context("the chatter has ended")?)
    }
}

fn chat(mut ring: Vec<Mailbox>, report: &SyncSender<Result<()>>) -> Result<()> {
    let addresses = Vec::from_iter(ring.iter().map(|port| port.address()));
    for round in 0u64.. {
        let messages = LENGTHS.map(|length| round.to_be_bytes().repeat(length / 8));
        for (port, &next) in ring.iter().zip(addresses.iter().cycle().skip(1)) {
            messages.iter().try_for_each(|bytes| port.send(next, bytes, PATIENTLY))?;
        }
        for (port, &last) in ring.iter_mut().zip(addresses.iter().cycle().skip(addresses.len() - 1))
        {
            messages.iter().try_for_each(|bytes| port.expect(last, bytes))?;
        }
        if let Err(TrySendError::Disconnected(_)) = report.try_send(Ok(())) {
            break;
        }
        thread::sleep(PAUSE);
    }
    Ok(())
}

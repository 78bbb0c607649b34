//! Verified streams from every node to every other.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{ensure, Result};

use crate::{Cluster, Receiver, Sender, Sent};

/// Endless streams, all to all.
pub struct Mesh<'a> {
    cluster: &'a Cluster,
    options: String,
    interval: Duration,
    ends: BTreeMap<usize, (Receiver, Sender)>,
}

impl<'a> Mesh<'a> {
    /// Starts the streams, with messages of these `sizes`, and waits until each is under way.
    pub fn start(cluster: &'a Cluster, sizes: &str) -> Result<Self> {
        Self::paced(cluster, sizes, Duration::ZERO)
    }

    /// Like [`start`](Self::start), with a pause after each message.
    pub fn paced(cluster: &'a Cluster, sizes: &str, interval: Duration) -> Result<Self> {
        let options = format!("--persist --sizes {sizes}");
        let mut mesh = Self { cluster, options, interval, ends: BTreeMap::new() };
        mesh.complete()?;
        mesh.await_more(1)?;
        Ok(mesh)
    }

    /// Starts the programs of each node that has none.
    pub fn complete(&mut self) -> Result<()> {
        let ids = self.cluster.lab().nodes();
        let missing = Vec::from_iter(ids.filter(|id| !self.ends.contains_key(id)));
        missing.into_iter().try_for_each(|id| self.add(id))
    }

    /// Starts one node's programs.
    pub fn add(&mut self, id: usize) -> Result<()> {
        let others = Vec::from_iter(self.cluster.lab().nodes().filter(|&other| other != id));
        let node = self.cluster.node(id);
        let paced = format!("{} --interval {}", self.options, self.interval.as_millis());
        self.ends.insert(id, (node.receive(&self.options)?, node.send(&others, &paced)?));
        Ok(())
    }

    /// Takes one node's programs out, still running. Dropping them kills them.
    pub fn remove(&mut self, id: usize) -> (Receiver, Sender) {
        self.ends.remove(&id).expect("the node is in the mesh")
    }

    /// One node's receiver.
    pub fn receiver(&mut self, id: usize) -> &mut Receiver {
        &mut self.ends.get_mut(&id).expect("the node is in the mesh").0
    }

    /// Waits until each node has had `count` more messages from each other.
    pub fn await_more(&mut self, count: u64) -> Result<()> {
        let ids = Vec::from_iter(self.ends.keys().copied());
        let mut targets = Vec::new();
        for &to in &ids {
            for &from in ids.iter().filter(|&&from| from != to) {
                targets.push((from, to, self.receiver(to).messages_from(from)? + count));
            }
        }
        targets.into_iter().try_for_each(|(from, to, it)| self.receiver(to).await_total(from, it))
    }

    /// Stops the streams. Each of those between `steady` nodes must have run unbroken from the
    /// start, and every stream that was not cut must arrive whole.
    pub fn finish(self, steady: &[usize]) -> Result<Vec<Sent>> {
        let (receivers, mut senders): (Vec<_>, Vec<_>) = self.ends.into_values().unzip();
        senders.iter_mut().for_each(Sender::stop);
        let sent = senders.into_iter().map(Sender::finish).collect::<Result<Vec<_>>>()?.concat();
        for &from in steady {
            for &to in steady.iter().filter(|&&to| to != from) {
                let streams = sent.iter().filter(|it| (it.from.node, it.to) == (from, to));
                ensure!(streams.map(|it| it.cut).eq([false]), "{from} to {to} broke: {sent:#?}");
            }
        }
        for mut receiver in receivers {
            receiver.await_whole(&sent)?;
            receiver.finish()?;
        }
        Ok(sent)
    }
}

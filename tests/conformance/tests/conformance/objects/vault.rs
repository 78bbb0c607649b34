//! Replicated servants: a small one as it is, and one that makes updates and nested calls.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use hidra::NodeId;
use hidra_conformance::Cluster;
use hidra_orb::{draw, Draft, Error, Host, Object, Replica, Replicated, Result, Start};
use serde::{Deserialize, Serialize};

use super::till::Probe;
use super::vault_idl::vault::{Tally, TallyRef, Teller, TellerRef};

/// A replicated state cannot hold a gate, so it holds a number, which no two tests share.
pub fn gate(number: i64) -> Arc<Probe> {
    static GATES: Mutex<BTreeMap<i64, Arc<Probe>>> = Mutex::new(BTreeMap::new());
    GATES.lock().unwrap().entry(number).or_default().clone()
}

/// A number for a gate that no other test uses. It is 1000 or more.
pub fn new_gate() -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(1000);
    NEXT.fetch_add(1, SeqCst)
}

/// Starts a replica of "tally", and waits until it is current.
pub fn tally(
    cluster: &Cluster,
    id: NodeId,
    start: Start<Total>,
) -> anyhow::Result<(Host, Replica)> {
    let host = cluster.host(id)?;
    let replica = host.replicate::<TallyRef, _>("tally", start)?;
    replica.wait_until_current()?;
    Ok((host, replica))
}

/// Starts one that may have to wait for others.
pub fn rejoin_tally(cluster: &Cluster, id: NodeId) -> anyhow::Result<(Host, Replica)> {
    let host = cluster.host(id)?;
    let replica = host.replicate::<TallyRef, Total>("tally", Start::join())?;
    Ok((host, replica))
}

/// Creates "tally" at 0, with replicas on nodes 1, 2 and 3.
pub fn three_tallies(cluster: &Cluster) -> anyhow::Result<[(Host, Replica); 3]> {
    let first = tally(cluster, 1, Start::create(Total(0)))?;
    Ok([first, tally(cluster, 2, Start::join())?, tally(cluster, 3, Start::join())?])
}

/// Starts a replica of "teller", and waits until it is current.
pub fn teller(cluster: &Cluster, id: NodeId, start: Start<Counter>) -> anyhow::Result<Host> {
    let host = cluster.host(id)?;
    host.replicate_by_updates::<TellerRef, _>("teller", start)?.wait_until_current()?;
    Ok(host)
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Total(pub i64);

impl Tally for Total {
    fn add(&mut self, amount: i64) -> Result<i64> {
        self.0 += amount;
        Ok(self.0)
    }

    fn total(&self) -> Result<i64> {
        Ok(self.0)
    }

    fn stumble(&mut self) -> Result<()> {
        self.0 = -1;
        panic!("half-way");
    }

    fn keep(&mut self, _: Object) -> Result<()> {
        Ok(())
    }

    fn add_slowly(&mut self, amount: i64, number: i64) -> Result<i64> {
        gate(number).pass().and_then(|()| self.add(amount))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Counter {
    tally: TallyRef,
    gate: i64,
    paid: i64,
    tips: i64,
    filling: Vec<Arc<str>>,
}

impl Counter {
    pub fn new(tally: &TallyRef, gate: i64) -> Self {
        Self { tally: tally.clone(), gate, paid: 0, tips: 0, filling: Vec::new() }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Update {
    Paid(i64),
    Tipped(i64),
    Filled(u32),
}

impl Replicated for Counter {
    type Update = Update;
    type Snapshot = Self;

    fn apply(&mut self, update: Update) {
        match update {
            Update::Paid(amount) => self.paid += amount,
            Update::Tipped(amount) => self.tips += amount,
            Update::Filled(bytes) => self.filling.push("x".repeat(bytes as usize).into()),
        }
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(snapshot: Self) -> Self {
        snapshot
    }
}

impl Teller for Draft<Counter> {
    fn pay_twice(&self) -> Result<i64> {
        let amount = draw(|| fastrand::i64(1..1 << 40));
        self.tally.add(amount)?;
        gate(self.gate).pass()?;
        self.tally.add(amount)?;
        self.checkpoint(Update::Paid(2 * amount));
        Ok(2 * amount)
    }

    fn paid(&self) -> Result<i64> {
        Ok(self.paid)
    }

    fn call_itself(&mut self, itself: TellerRef) -> Result<()> {
        itself.paid().map(drop).map_err(|error| Error::failed(format!("{error:?}")))
    }

    fn fill(&mut self, bytes: u32) -> Result<()> {
        self.checkpoint(Update::Filled(bytes));
        Ok(())
    }

    fn pay_slowly(&self, amount: i64) -> Result<()> {
        self.tally.add_slowly(amount, self.gate)?;
        self.checkpoint(Update::Paid(amount));
        Ok(())
    }

    fn settle(&self) -> Result<i64> {
        Ok(self.paid)
    }

    fn tip(&self, amount: i64) -> Result<()> {
        self.checkpoint(Update::Tipped(amount));
        Ok(())
    }

    fn tips(&self) -> Result<i64> {
        Ok(self.tips)
    }
}

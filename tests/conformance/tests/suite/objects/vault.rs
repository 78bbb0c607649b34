//! Replicated servants: a small one as it is, and one that makes updates and nested calls.

use std::sync::{Arc, LazyLock};

use hidra_orb::{draw, Draft, Error, Object, Replicated, Result};
use serde::{Deserialize, Serialize};

use super::till::Probe;
use super::vault_idl::vault::{Tally, TallyRef, Teller, TellerRef};

/// One test passes it, since a replicated state cannot hold it.
pub static GATE: LazyLock<Probe> = LazyLock::new(Probe::default);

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
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Counter {
    pub tally: TallyRef,
    pub paid: i64,
    pub filling: Vec<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
pub enum Update {
    Paid(i64),
    Filled(u32),
}

impl Replicated for Counter {
    type Update = Update;
    type Snapshot = Self;

    fn apply(&mut self, update: Update) {
        match update {
            Update::Paid(amount) => self.paid += amount,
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
        GATE.pass()?;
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
}

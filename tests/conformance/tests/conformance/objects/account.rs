//! A replicated servant that works in every style, and whose state a test can reach.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::Arc;

use hidra::NodeId;
use hidra_conformance::Cluster;
use hidra_orb::{atomically, draw, CallError, Draft, Host, Replicated, Result, Start};

use super::vault::gate;
use super::vault_idl::vault::account::{ChangeError, MoveError};
use super::vault_idl::vault::{Account, AccountRef, Overdrawn};

#[derive(Clone, Default)]
pub struct Balance(pub Arc<AtomicI64>);

/// Starts a replica, and waits until it is current.
pub fn host(
    cluster: &Cluster,
    id: NodeId,
    name: &str,
    start: Start<Balance>,
) -> anyhow::Result<Host> {
    let host = cluster.host(id)?;
    host.replicate_by_updates::<AccountRef, _>(name, start)?.wait_until_current()?;
    Ok(host)
}

impl Replicated for Balance {
    type Update = i64;
    type Snapshot = i64;

    fn apply(&mut self, amount: i64) {
        self.0.fetch_add(amount, SeqCst);
    }

    fn snapshot(&self) -> i64 {
        self.0.load(SeqCst)
    }

    fn restore(balance: i64) -> Self {
        Self(Arc::new(balance.into()))
    }
}

impl Account for Draft<Balance> {
    fn change(&mut self, amount: i64) -> Result<i64, CallError<ChangeError>> {
        let balance = Some(self.snapshot() + amount).filter(|&it| it >= 0).ok_or(Overdrawn)?;
        self.checkpoint(amount);
        Ok(balance)
    }

    fn balance(&self) -> Result<i64> {
        Ok(self.snapshot())
    }

    fn gamble(&mut self) -> Result<i64> {
        let amount = draw(|| fastrand::i64(1..1 << 40));
        self.checkpoint(amount);
        Ok(amount)
    }

    fn stumble(&mut self) -> Result<()> {
        self.checkpoint(1);
        panic!("half-way");
    }

    fn follow(&mut self, other: AccountRef) -> Result<i64> {
        other.gamble().inspect(|&amount| self.checkpoint(amount))
    }

    fn r#move(
        &self,
        source: AccountRef,
        target: AccountRef,
        amount: i64,
    ) -> Result<(), CallError<MoveError>> {
        let moved = atomically(|| {
            target.change(amount)?;
            assert_ne!(amount, 13);
            if amount >= 1000 {
                gate(amount).pass()?;
            }
            source.change(-amount)
        });
        moved.map(|_| self.checkpoint(1)).map_err(|error| match error {
            CallError::Raised(ChangeError::Overdrawn(exception)) => exception.into(),
            CallError::System(error) => error.into(),
        })
    }
}

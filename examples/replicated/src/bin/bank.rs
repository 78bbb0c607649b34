//! A replicated bank whose transfers call a replicated ledger. Once a transfer has debited, it also
//! credits, once, even if its caller dies and all nodes lose power.
//!
//!     bank create    # on one node; beside stored data, it resumes that
//!     bank join      # on others
//!     hidractl call ledger credit '["ada", 100, 0]'
//!     hidractl call bank transfer '["ada", "bo", 30]'

use std::collections::BTreeMap;
use std::time::SystemTime;

use hidra_orb::{draw, CallError, Draft, Host, Orb, Replica, Replicated, Result, Start};
use serde::{Deserialize, Serialize};

hidra_orb::include_idl!("bank");

#[derive(Clone, Default, Serialize, Deserialize)]
struct Accounts(BTreeMap<String, Account>);

#[derive(Clone, Serialize, Deserialize)]
struct Account {
    balance: u64,
    last_reference: u64,
}

impl Replicated for Accounts {
    /// An account as it is to be. The ledger's writes never overlap.
    type Update = (String, Account);
    type Snapshot = Self;

    fn apply(&mut self, (name, account): (String, Account)) {
        self.0.insert(name, account);
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(snapshot: Self) -> Self {
        snapshot
    }
}

impl Ledger for Draft<Accounts> {
    fn credit(&mut self, account: String, amount: u32, reference: u64) -> Result<()> {
        let balance = self.balance(account.clone())? + u64::from(amount);
        self.checkpoint((account, Account { balance, last_reference: reference }));
        Ok(())
    }

    fn debit(
        &mut self,
        account: String,
        amount: u32,
        reference: u64,
    ) -> Result<(), CallError<ledger::DebitError>> {
        let balance = self.balance(account.clone())?;
        let balance = balance.checked_sub(amount.into()).ok_or(Overdrawn { balance })?;
        self.checkpoint((account, Account { balance, last_reference: reference }));
        Ok(())
    }

    fn balance(&self, account: String) -> Result<u64> {
        Ok(self.0.get(&account).map_or(0, |account| account.balance))
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Books {
    ledger: LedgerRef,
    turnover: u64,
}

impl Replicated for Books {
    /// An amount that was moved. Sums commute, so transfers can overlap.
    type Update = u32;
    type Snapshot = Self;

    fn apply(&mut self, amount: u32) {
        self.turnover += u64::from(amount);
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(snapshot: Self) -> Self {
        snapshot
    }
}

impl Bank for Draft<Books> {
    fn transfer(
        &self,
        source: String,
        destination: String,
        amount: u32,
    ) -> Result<u64, CallError<bank::TransferError>> {
        // A replica that takes over gets the same number, and so makes the same calls.
        let reference =
            draw(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_micros() as u64));
        self.ledger.debit(&source, amount, reference).map_err(|error| match error {
            CallError::Raised(ledger::DebitError::Overdrawn(exception)) => exception.into(),
            CallError::System(error) => CallError::System(error),
        })?;
        self.ledger.credit(&destination, amount, reference)?;
        self.checkpoint(amount);
        Ok(reference)
    }

    fn turnover(&self) -> Result<u64> {
        Ok(self.turnover)
    }
}

/// Starts the first replicas of the ledger and of the bank.
fn create(host: &Host, orb: &Orb) -> Result<[Replica; 2]> {
    let start = Start::create(Accounts::default());
    let ledger = host.replicate_by_updates::<LedgerRef, _>("ledger", start)?;
    // A ledger that resumes stored data is dormant until enough of its replicas are back.
    ledger.wait_until_current()?;
    let start = Start::create(Books { ledger: orb.resolve("ledger")?, turnover: 0 });
    Ok([ledger, host.replicate_by_updates::<BankRef, _>("bank", start)?])
}

/// Starts further ones.
fn join(host: &Host) -> Result<[Replica; 2]> {
    let ledger = host.replicate_by_updates::<LedgerRef, Accounts>("ledger", Start::join())?;
    Ok([ledger, host.replicate_by_updates::<BankRef, Books>("bank", Start::join())?])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let host = Host::open()?;
    let [_ledger, bank] = match std::env::args().nth(1).as_deref() {
        Some("create") => create(&host, &Orb::open()?)?,
        Some("join") => join(&host)?,
        _ => return Err("usage: bank create|join".into()),
    };
    Ok(bank.wait()?)
}

#[cfg(test)]
mod tests {
    use hidra_testkit::{Cluster, NODES};

    use super::*;

    type Outcome = Result<(), Box<dyn std::error::Error>>;

    #[test]
    fn a_debit_needs_the_money() -> Outcome {
        let mut ledger = Draft::new(Accounts::default());
        ledger.credit("ada".into(), 100, 1)?;
        ledger.commit();
        assert_eq!(ledger.balance("ada".into())?, 100);

        assert!(matches!(ledger.debit("ada".into(), 101, 2), Err(CallError::Raised(_))));
        ledger.debit("ada".into(), 30, 3)?;
        ledger.commit();
        assert_eq!(ledger.balance("ada".into())?, 70);
        Ok(())
    }

    #[test]
    fn a_transfer_survives_a_crash_of_all_nodes() -> Outcome {
        let mut cluster = Cluster::start()?;
        let orb = cluster.orb(1)?;
        create(cluster.host(1)?, &orb)?;
        let replicas = [join(cluster.host(2)?)?, join(cluster.host(3)?)?];
        replicas.iter().flatten().try_for_each(Replica::wait_until_current)?;
        orb.resolve::<LedgerRef>("ledger")?.credit("ada", 100, 0)?;
        orb.resolve::<BankRef>("bank")?.transfer("ada", "bo", 30)?;

        cluster.crash(NODES)?;
        cluster.restart([2, 3])?;
        let replicas = [join(cluster.host(2)?)?, join(cluster.host(3)?)?];
        replicas.iter().flatten().try_for_each(Replica::wait_until_current)?;

        let ledger: LedgerRef = cluster.orb(2)?.resolve("ledger")?;
        assert_eq!((ledger.balance("ada")?, ledger.balance("bo")?), (70, 30));
        Ok(())
    }
}

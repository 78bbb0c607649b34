//! A replicated bank whose transfers call a replicated ledger. Once a transfer has debited, it also
//! credits, once, even if its caller and the replica that ran it both die.
//!
//!     bank create    # on one node
//!     bank join      # on others
//!     hidractl call ledger credit '["ada", 100, 0]'
//!     hidractl call bank transfer '["ada", "bo", 30]'

use std::collections::BTreeMap;
use std::time::SystemTime;

use hidra_orb::{draw, CallError, Draft, Host, Orb, Replicated, Result, Start};
use serde::{Deserialize, Serialize};

hidra_orb::include_idl!("bank");

#[derive(Clone, Default, Serialize, Deserialize)]
struct Accounts(BTreeMap<String, Account>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Account {
    balance: u64,
    last_reference: u64,
}

impl Ledger for Accounts {
    fn credit(&mut self, account: String, amount: u32, reference: u64) -> Result<()> {
        let account = self.0.entry(account).or_default();
        *account =
            Account { balance: account.balance + u64::from(amount), last_reference: reference };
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
        self.0.insert(account, Account { balance, last_reference: reference });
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

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let host = Host::open()?;
    let start = match std::env::args().nth(1).as_deref() {
        Some("create") => {
            host.replicate::<LedgerRef, _>("ledger", Start::create(Accounts::default()))?;
            Start::create(Books { ledger: Orb::open()?.resolve("ledger")?, turnover: 0 })
        }
        Some("join") => {
            host.replicate::<LedgerRef, Accounts>("ledger", Start::join())?;
            Start::join()
        }
        _ => return Err("usage: bank create|join".into()),
    };
    Ok(host.replicate_by_updates::<BankRef, _>("bank", start)?.wait()?)
}

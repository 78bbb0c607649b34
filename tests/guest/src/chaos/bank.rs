//! The bank's clients, and the audit of its books.
//!
//! Each transfer goes from one vault to an account of its own, whose balance then shows whether it
//! took effect, and how often.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{ensure, Context, Result};

use crate::chaos::install;
use crate::chaos::load::Load;
use crate::chaos::session::{Outcome, Session};
use crate::Node;

const TOTAL: u64 = 1_000_000_000;

#[derive(Debug)]
pub struct Transfer {
    account: u64,
    amount: u64,
    outcome: Outcome,
}

/// What the objects say at the end.
struct Books {
    vault: u64,
    turnover: u64,
    /// That of each transfer's account.
    balances: Vec<u64>,
}

pub fn fill_vault(node: Node) -> Result<()> {
    node.sh(&format!(r#"hidractl call ledger credit '["vault", {TOTAL}, 0]'"#)).map(drop)
}

pub fn run(node: Node, load: &Load, mut random: fastrand::Rng) -> Vec<Transfer> {
    let (mut transfers, mut session) = (Vec::new(), Session::new(node, install::TELLER));
    let (mut account, mut amount) = (load.next_number(), random.u64(1..100));
    while load.goes_on() {
        let outcome = session.ask(&format!("transfer vault {account} {amount}"));
        load.transferred.fetch_add(u64::from(matches!(outcome, Outcome::Answered(_))), SeqCst);
        // One that did not run is repeated. If it did run after all, its account gets twice the amount.
        if outcome != Outcome::DidNotRun {
            transfers.push(Transfer { account, amount, outcome });
            (account, amount) = (load.next_number(), random.u64(1..100));
        }
    }
    transfers.push(Transfer { account, amount, outcome: Outcome::DidNotRun });
    transfers
}

/// No transfer may be under way. Returns how many were answered.
pub fn audit(node: Node, transfers: &[Transfer]) -> Result<usize> {
    let mut session = Session::new(node, install::TELLER);
    let mut read = |line: &str| {
        let answer = session.read(line)?;
        answer.strip_prefix("ok ").and_then(|it| it.parse().ok()).context(answer)
    };
    let balance = |transfer: &Transfer| read(&format!("balance {}", transfer.account));
    let balances = transfers.iter().map(balance).collect::<Result<_>>()?;
    let books = Books { balances, vault: read("balance vault")?, turnover: read("turnover")? };
    check(transfers, &books)?;
    Ok(transfers.iter().filter(|it| matches!(it.outcome, Outcome::Answered(_))).count())
}

fn check(transfers: &[Transfer], Books { vault, turnover, balances }: &Books) -> Result<()> {
    for (transfer, &balance) in transfers.iter().zip(balances) {
        let is_right = match transfer.outcome {
            Outcome::Answered(_) => balance == transfer.amount,
            Outcome::DidNotRun => balance == 0,
            Outcome::Unknown => balance == transfer.amount || balance == 0,
        };
        ensure!(is_right, "the balance is {balance} after {transfer:?}");
    }
    let moved: u64 = balances.iter().sum();
    ensure!(vault + moved == TOTAL, "the bank's total is {}, not {TOTAL}", vault + moved);
    ensure!(*turnover == moved, "the turnover is {turnover}, but {moved} was moved");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges three transfers of 10: one answered, one without an answer, and one that did not run.
    fn verdict(debited: u64, turnover: u64, balances: [u64; 3]) -> Result<(), String> {
        let outcomes = [Outcome::Answered("ok 1".into()), Outcome::Unknown, Outcome::DidNotRun];
        let transfers = outcomes.map(|outcome| Transfer { account: 1, amount: 10, outcome });
        let books = Books { vault: TOTAL - debited, turnover, balances: balances.into() };
        check(&transfers, &books).map_err(|error| error.to_string())
    }

    #[test]
    fn a_transfer_without_an_answer_may_go_either_way() {
        assert_eq!(verdict(10, 10, [10, 0, 0]), Ok(()));
        assert_eq!(verdict(20, 20, [10, 10, 0]), Ok(()));
    }

    #[test]
    fn known_bad_books_are_refused() {
        for (fault, verdict, complaint) in [
            ("lost", verdict(0, 0, [0, 0, 0]), "balance is 0"),
            ("twice", verdict(30, 30, [10, 20, 0]), "balance is 20"),
            ("refused but done", verdict(20, 20, [10, 0, 10]), "DidNotRun"),
            ("only debited", verdict(20, 10, [10, 0, 0]), "total"),
            ("not booked", verdict(20, 10, [10, 10, 0]), "turnover"),
        ] {
            assert!(verdict.is_err_and(|error| error.contains(complaint)), "{fault}");
        }
    }
}

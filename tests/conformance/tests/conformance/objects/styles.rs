//! One object's tests, in each style.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use hidra_conformance::{until, Cluster};
use hidra_orb::{CallError, ErrorKind, Reference, Start, Style};

use super::account::{host, Balance};
use super::failure;
use super::vault_idl::vault::AccountRef;

fn exercise(style: Style) -> Result<()> {
    let cluster = Cluster::start()?;
    let create = || Start::create(Balance::default()).style(style);
    let first = host(&cluster, 1, "mine", create())?;
    let _others = [
        host(&cluster, 2, "mine", Start::join())?,
        host(&cluster, 3, "mine", Start::join())?,
        host(&cluster, 2, "yours", create())?,
        host(&cluster, 3, "yours", Start::join())?,
    ];
    let orb = cluster.orb(3)?;
    let (mine, yours): (AccountRef, AccountRef) = (orb.resolve("mine")?, orb.resolve("yours")?);

    assert!(matches!(mine.change(-1), Err(CallError::Raised(_))));
    assert_eq!(failure(mine.stumble()).0, ErrorKind::Panicked);
    let (own, followed) = (mine.gamble()?, mine.follow(&yours)?);
    assert_eq!([mine.balance()?, yours.balance()?], [own + followed, followed]);
    let agree = |count| {
        let verdict = cluster.run(3, "objects mine --compare --timeout 90")?;
        assert!(verdict.contains(&format!("{count} replicas agree")), "{verdict}");
        anyhow::Ok(())
    };
    agree(3)?;

    // The serializer goes amid calls. Only those that were answered ahead of the others can be lost.
    let calls = Vec::from_iter((0..20).map(|_| mine.to_async().change(1)));
    drop(first);
    calls.into_iter().try_for_each(|call| call.wait().map(drop))?;
    let max_loss = if let Style::Asynchronous { max_loss } = style { max_loss.into() } else { 0 };
    let balance = mine.balance()?;
    assert!((20 - max_loss..=20).contains(&(balance - own - followed)));

    // So does the next, with its node.
    let _again = host(&cluster, 1, "mine", Start::join())?;
    agree(3)?;
    cluster.down(2)?;
    assert_eq!(mine.change(1)?, balance + 1);
    agree(2)?;
    assert!(cluster.run(1, "objects --timeout 90")?.contains(&style.to_string()));
    Ok(())
}

#[test]
fn coordinator_cohort() -> Result<()> {
    exercise(Style::CoordinatorCohort)
}

#[test]
fn active() -> Result<()> {
    exercise(Style::Active)
}

#[test]
fn passive() -> Result<()> {
    exercise(Style::Passive)
}

#[test]
fn asynchronous() -> Result<()> {
    exercise(Style::Asynchronous { max_loss: 2 })
}

#[test]
fn checked() -> Result<()> {
    exercise(Style::Checked { k: 1, patience_ms: 90_000 })
}

#[test]
fn a_flipped_bit_halts_a_checked_object_whose_agreed_state_can_be_saved() -> Result<()> {
    let cluster = Cluster::start()?;
    let (memory, style) = (Balance::default(), Style::Checked { k: 1, patience_ms: 90_000 });
    let first = host(&cluster, 1, "mine", Start::create(memory.clone()).style(style))?;
    assert!(cluster.run(3, "objects --timeout 90")?.contains("suspended"));
    cluster.refuses(3, "call mine balance", "needs 2")?;
    let second = host(&cluster, 2, "mine", Start::join())?;
    let third = host(&cluster, 3, "mine", Start::join())?;
    let mine: AccountRef = cluster.orb(3)?.resolve("mine")?;
    assert_eq!([mine.change(40)?, mine.balance()?], [40; 2]);

    memory.0.fetch_xor(1 << 20, SeqCst);
    assert_eq!(failure(mine.balance()).0, ErrorKind::Halted);
    cluster.refuses(2, "call mine change [1]", "disagreed on a call to balance")?;
    assert!(cluster.run(2, "objects --timeout 90")?.contains("mine has halted: "));

    let path = cluster.file("mine.snapshot");
    let save = format!("save mine {} --force", path.display());
    cluster.run(3, &save)?;
    let _restored = host(&cluster, 3, "restored", Start::restore(fs::read(&path)?))?;
    // It is checked, as the saved one was.
    cluster.refuses(3, "call restored balance", "needs 2")?;
    let _checker = host(&cluster, 2, "restored", Start::join())?;
    assert_eq!(cluster.run(3, "call restored balance")?, "40\n");

    drop(third);
    until("a tie", || Ok(cluster.attempt(3, &save)?.1.contains("too few replicas agree")))?;
    cluster.run(3, &format!("{save} --node 2"))?;
    drop((first, second));
    Ok(())
}

//! In each style, all replicas end at once amid a nested call or a transaction, and start again.

use anyhow::Result;
use hidra::NodeId;
use hidra_conformance::{until, Cluster};
use hidra_orb::{Host, Reference, Start, Style};

use super::account::{host, Balance};
use super::await_object;
use super::vault::{gate, new_gate, rejoin_tally, tally, teller, Counter, Total};
use super::vault_idl::vault::{AccountRef, TallyRef, TellerRef};

const NODES: [NodeId; 3] = [1, 2, 3];

/// Something on each node.
fn on_each<T>(start: impl Fn(NodeId) -> Result<T>) -> Result<Vec<T>> {
    NODES.into_iter().map(start).collect()
}

/// Node 1 creates the object, and the others join it.
fn start<S>(id: NodeId, state: S, style: Style) -> Start<S> {
    match id {
        1 => Start::create(state).style(style),
        _ => Start::join(),
    }
}

fn an_invocation_is_completed_once(style: Style) -> Result<()> {
    let cluster = Cluster::start()?;
    let (orb, number) = (cluster.orb(3)?, new_gate());
    let tallies = on_each(|id| tally(&cluster, id, start(id, Total(0), style)))?;
    let counter: TallyRef = orb.resolve("tally")?;
    let state = Counter::new(&counter, number);
    let tellers = on_each(|id| teller(&cluster, id, start(id, state.clone(), style)))?;
    let client: TellerRef = orb.resolve("teller")?;

    let payment = client.to_async().pay_twice();
    gate(number).await_any()?;
    let half = counter.total()?;
    assert!(half > 0);
    drop((tellers, tallies));
    until("all replicas to be gone", || Ok(cluster.ask(3, "objects")? == serde_json::json!([])))?;
    gate(number).open();

    let _tallies = on_each(|id| rejoin_tally(&cluster, id))?;
    await_object(&orb, "tally", |it| it.current_copies == 3)?;
    let _tellers = on_each(|id| {
        let host = cluster.host(id)?;
        host.replicate_by_updates::<TellerRef, Counter>("teller", Start::join())?;
        Ok(host)
    })?;
    // The amount is drawn at random, so only the stored intent can have it.
    assert_eq!([payment.wait()?, client.paid()?, counter.total()?], [2 * half; 3]);
    assert_eq!(await_object(&orb, "teller", |it| it.current_copies == 3)?.style, style);
    Ok(())
}

fn a_prepared_transaction_is_decided(style: Style) -> Result<()> {
    const NAMES: [&str; 3] = ["teller", "source", "target"];
    let cluster = Cluster::start()?;
    let (orb, amount) = (cluster.orb(3)?, new_gate());
    let create =
        |name| on_each(|id| host(&cluster, id, name, start(id, Balance::default(), style)));
    let hosts = NAMES.map(create).into_iter().collect::<Result<Vec<_>>>()?;
    let [teller, source, target] = NAMES.map(|name| orb.resolve::<AccountRef>(name).unwrap());
    source.change(amount + 1)?;
    await_object(&orb, "source", |it| it.at_risk == 0)?;

    let transfer = teller.to_async().r#move(&source, &target, amount);
    gate(amount).await_any()?;
    drop(hosts);
    until("all replicas to be gone", || Ok(cluster.ask(3, "objects")? == serde_json::json!([])))?;
    gate(amount).open();

    let restart = |name| -> Result<Vec<Host>> {
        let hosts = on_each(|id| {
            let host = cluster.host(id)?;
            host.replicate_by_updates::<AccountRef, Balance>(name, Start::join())?;
            Ok(host)
        })?;
        await_object(&orb, name, |it| it.current_copies == 3).map(|_| hosts)
    };
    let _participants = [restart("source")?, restart("target")?];
    await_object(&orb, "target", |it| it.prepared_for.as_deref() == Some("teller"))?;
    let _coordinator = restart("teller")?;
    transfer.wait()?;
    assert_eq!([teller.balance()?, source.balance()?, target.balance()?], [1, 1, amount]);
    Ok(())
}

fn exercise(style: Style) -> Result<()> {
    an_invocation_is_completed_once(style)?;
    a_prepared_transaction_is_decided(style)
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

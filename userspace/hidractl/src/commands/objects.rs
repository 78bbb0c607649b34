//! `hidractl objects`: lists the named objects, describes one, or compares its replicas.

use std::time::Duration;

use anyhow::{bail, ensure, Result};
use hidra::Address;
use hidra_orb::{Availability, Binding, Digest, Object, Options, Orb, ReplicaStatus, Replicas};
use serde::Serialize;

use crate::output::{printable, table, Format};
use crate::values::duration;

const PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_TO_COMPARE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Show this object's operations
    name: Option<String>,
    /// Compare the states of its replicas instead, and fail if they differ
    #[arg(long, requires = "name")]
    compare: bool,
    /// How long each process has to answer [default: 2s, or 2m to compare]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let timeout = args.timeout.unwrap_or(if args.compare { PATIENCE_TO_COMPARE } else { PATIENCE });
    let orb = Orb::open_with(Options::default().timeout(timeout))?;
    let Some(name) = &args.name else {
        let bindings = orb.bindings(timeout)?;
        return format.print(&bindings, || render(&bindings));
    };
    if args.compare {
        return compare(&orb.digests(name)?, format);
    }
    let interface = orb.resolve::<Object>(name)?.describe()?;
    format.print(&interface, || {
        let operations = interface.operations.iter().map(|it| printable(&it.signature));
        let lines = String::from_iter(operations.map(|signature| format!("    {signature};\n")));
        format!("interface {} {{\n{lines}}};", printable(&interface.name))
    })
}

/// All named objects, for a command that must not wait long for them.
pub fn survey() -> Result<Vec<Binding>> {
    Ok(Orb::open_with(Options::default().timeout(PATIENCE))?.bindings(PATIENCE)?)
}

/// The replicas of one object.
pub fn replicas(orb: &Orb, name: &str, patience: Duration) -> Result<Replicas> {
    match orb.bindings(patience)?.into_iter().find(|it| it.name == name) {
        Some(Binding { replication: Some(replicas), .. }) => Ok(replicas),
        Some(Binding { interface: Some(_), .. }) => bail!("{name:?} is not replicated"),
        Some(_) => bail!("{name:?} does not answer"),
        None => bail!("no object is named {name:?}, or none of its replicas runs"),
    }
}

pub fn render(bindings: &[Binding]) -> String {
    let header =
        ["NAME", "INTERFACE", "NODE", "ADDRESS", "STATE", "ROLE", "LAG", "STYLE", "COPIES"];
    let remarks = String::from_iter(bindings.iter().flat_map(remarks));
    table(header, bindings.iter().flat_map(rows)) + &remarks
}

/// One for each replica.
fn rows(Binding { name, interface, address, replication, .. }: &Binding) -> Vec<[String; 9]> {
    let row = |address: Address, [state, role, lag, style, copies]: [String; 5]| {
        let interface = interface.as_deref().map_or("(no answer)".into(), printable);
        let node = address.node.to_string();
        [printable(name), interface, node, address.to_string(), state, role, lag, style, copies]
    };
    let Some(object) = replication else { return vec![row(*address, ["-"; 5].map(Into::into))] };
    let copies = match object.is_durable {
        true => format!("{}/{}", object.current_copies, object.enrolled.len()),
        // Only a replica with a state knows how the object is kept.
        false if object.state == Availability::Lost => "-".into(),
        false => "volatile".into(),
    };
    let (state, style) = (word(object.state), object.style.to_string());
    let cells = |it: &ReplicaStatus| {
        [state.clone(), word(it.role), it.lag.to_string(), style.clone(), copies.clone()]
    };
    object.replicas.iter().map(|it| row(it.address, cells(it))).collect()
}

/// A line for each thing about an object that needs attention.
fn remarks(Binding { name, replication, .. }: &Binding) -> Vec<String> {
    let Some(object @ Replicas { prepared_for, at_risk, .. }) = replication else {
        return Vec::new();
    };
    let texts = [
        object.trouble(),
        prepared_for.as_ref().map(|it| format!("waits for the verdict of {it}")),
        (*at_risk > 0).then(|| format!("would lose up to {at_risk} writes with its primary")),
    ];
    let line = |text: String| format!("\n{} {}", printable(name), printable(&text));
    texts.into_iter().flatten().map(line).collect()
}

/// What JSON calls it.
pub fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}

fn compare(digests: &[Digest], format: Format) -> Result<()> {
    let agree = digests.iter().all(|it| it.digest == digests[0].digest);
    format.print(&digests, || {
        let row = |it: &Digest| [it.address.to_string(), it.applied.to_string(), it.digest.clone()];
        let verdict = agree.then(|| format!("\n{} replicas agree", digests.len()));
        table(["ADDRESS", "APPLIED", "DIGEST"], digests.iter().map(row))
            + &verdict.unwrap_or_default()
    })?;
    ensure!(agree, "the replicas differ; `apply` or the snapshot depends on something outside the state, such as a hash map's order");
    Ok(())
}

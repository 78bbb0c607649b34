//! `hidractl down`: stops the services and elected commands, says goodbye and stops the node.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::{BootTime, Drain, Endpoint, Error, Node};

use crate::output::Format;
use crate::services::records;
use crate::values::duration;

#[derive(clap::Args)]
pub struct Args {
    /// How long services and elected commands have to stop. Commands that still run then are killed [default: 60s, or 10m beside a service with a mount, a unit or an OCF agent]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Once they have stopped, leave the node up unless this program succeeds
    #[arg(long, value_name = "PROGRAM")]
    only_if: Option<PathBuf>,
}

/// How often the lease is looked at meanwhile.
const POLL: Duration = Duration::from_millis(50);

/// Waits for the elected commands, but not until the watchdog resets a node that has lost its quorum.
fn drain(node: &Node, timeout: Duration) -> Result<Drain> {
    let drain = Drain::begin_at(&Endpoint::find()?)?;
    let (deadline, status) = (BootTime::now() + timeout, node.status()?);
    let patience = status.watchdog.then(|| Duration::from_millis(status.watchdog_ms.into()) / 4);
    while !drain.wait(deadline.remaining().min(POLL).into())? {
        let lease = node.lease()?.read();
        if lease.now >= deadline || patience.is_some_and(|it| lease.now > lease.member_until + it) {
            note!("warning: a service or an elected command has not stopped in time");
            break;
        }
    }
    Ok(drain)
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let node = format.open_node()?;
    let id = node.status()?.node;
    let usual = Duration::from_secs(if records::outliving(id).is_empty() { 60 } else { 600 });
    let _drain = drain(&node, args.timeout.unwrap_or(usual)).inspect_err(|error| {
        if !matches!(error.downcast_ref(), Some(Error::NotPermitted(_))) {
            note!(
                "warning: elected commands are killed, since they cannot be asked to stop: {error}"
            );
        }
    });
    // The others would take a goodbye for a confirmed stop, and it disarms the watchdog.
    let held = records::outliving(id).join(", ");
    let is_up = node.status()?.down_reason.is_none();
    ensure!(
        held.is_empty() || !is_up,
        "the node stays up, since {held} has not stopped; try again, or reboot the machine"
    );
    if let Some(program) = &args.only_if {
        let stays =
            || format!("the node stays up, since {} is missing or failed", program.display());
        ensure!(Command::new(program).status().with_context(stays)?.success(), stays());
    }
    Ok(node.down()?)
}

//! `hidractl down`: stops the elected commands, says goodbye and stops the node.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::{BootTime, Drain, Endpoint, Error, Node};

use crate::output::Format;
use crate::values::duration;

#[derive(clap::Args)]
pub struct Args {
    /// How long elected commands have to stop. Those that still run then are killed
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    timeout: Duration,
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
            note!("warning: an elected command has not stopped in time, and is killed");
            break;
        }
    }
    Ok(drain)
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let node = format.open_node()?;
    // Nothing may keep an operator from taking the node down.
    let _drain = drain(&node, args.timeout).inspect_err(|error| {
        if !matches!(error.downcast_ref(), Some(Error::NotPermitted(_))) {
            note!(
                "warning: elected commands are killed, since they cannot be asked to stop: {error}"
            );
        }
    });
    if let Some(program) = &args.only_if {
        let stays =
            || format!("the node stays up, since {} is missing or failed", program.display());
        ensure!(Command::new(program).status().with_context(stays)?.success(), stays());
    }
    Ok(node.down()?)
}

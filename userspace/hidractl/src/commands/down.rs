//! `hidractl down`: stops the elected commands, says goodbye and stops the node.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::{BootTime, Drain, Endpoint};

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

pub fn run(args: &Args, format: Format) -> Result<()> {
    let node = format.open_node()?;
    let drain = Drain::begin_at(&Endpoint::find()?)?;
    let deadline = BootTime::now() + args.timeout;
    while !drain.wait(deadline.remaining().into())? {
        if deadline.remaining().is_zero() {
            note!("warning: an elected command has not stopped within {:?}", args.timeout);
            break;
        }
    }
    if let Some(program) = &args.only_if {
        let stays =
            || format!("the node stays up, since {} is missing or failed", program.display());
        ensure!(Command::new(program).status().with_context(stays)?.success(), stays());
    }
    Ok(node.down()?)
}

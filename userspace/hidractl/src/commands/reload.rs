//! `hidractl reload`: gives the running node its keys, then its addresses and charter.

use std::thread;
use std::time::Duration;

use anyhow::{bail, Context, Result};
use hidra::config::Config;
use hidra::keys::Keys;
use hidra::{Backend, BootTime, DownReason, Error, Node, Status};

use super::status::Report;
use super::wait;
use crate::charter;
use crate::output::{say, Format};
use crate::values::{duration, ConfigFile};

/// The pause before a request that was refused for the moment is made again.
const RETRY: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// How long to wait for the charter to change [default: 30s and ten leases]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Go back to a charter that the cluster has moved on from
    #[arg(long)]
    revert: bool,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let config = args.file.load()?;
    let node = format.open_node()?;
    node.check_fit(&config)?;
    if let Some(keys) = config.load_keys()? {
        set_keys(&node, &keys)?;
        if format == Format::Text {
            // Said at once, since it holds even if the charter is refused.
            let held = if keys.count() == 1 { "1 key" } else { "2 keys" };
            let _ = say(format_args!("This node holds {held}."));
        }
    }

    let before = node.status()?;
    let lease = before.lease.max(config.lease());
    let deadline = BootTime::now() + args.timeout.unwrap_or(Duration::from_secs(30) + lease * 10);
    let changes = propose(&node, &config, args.revert, deadline)?;
    let is_over = |status: &Status| {
        // A removed member says goodbye for a while before it goes down.
        let is_leaving = !before.members.is_empty() && !status.configured.contains(status.node);
        status.down_reason.is_some() || !(status.charter_pending || is_leaving)
    };
    let report = Report::new(&node, wait::until(&node, Some(deadline.remaining()), is_over)?)?;
    let outcome = outcome(&report, &config, &changes)?;
    format.print(&report, || outcome)
}

/// A member that was reloaded a moment ago may not have changed over to the newer key yet.
fn set_keys(node: &Node, keys: &Keys) -> Result<()> {
    let deadline = BootTime::now() + wait::view_change(node.status()?.lease);
    loop {
        match node.set_keys(keys) {
            Err(Error::KeysCutOff(_)) if !deadline.remaining().is_zero() => thread::sleep(RETRY),
            outcome => return Ok(outcome?),
        }
    }
}

/// Returns what the proposal changes. It outlasts a view change, and the same reload elsewhere.
fn propose(node: &Node, config: &Config, revert: bool, deadline: BootTime) -> Result<Vec<String>> {
    let mut last_busy = BootTime::now();
    loop {
        let status = node.status()?;
        let changes = charter::changes(&status, config);
        let may_retry = !deadline.remaining().is_zero();
        let was_busy_lately = BootTime::now().since(last_busy) < wait::view_change(status.lease);
        match if revert { node.revert(config) } else { node.reconfigure(config) } {
            Ok(()) => return Ok(changes),
            Err(Error::ChangeUnderWay) if may_retry => last_busy = BootTime::now(),
            Err(Error::NoLease) if may_retry && was_busy_lately => {}
            Err(error) if changes.is_empty() => {
                return Err(error).context("the addresses were not reloaded")
            }
            Err(error) => {
                return Err(error)
                    .context(format!("the change ({}) was refused", changes.join("; ")))
            }
        }
        thread::sleep(RETRY);
    }
}

fn outcome(report: &Report, config: &Config, changes: &[String]) -> Result<String> {
    let status = &report.status;
    let why = report.why.as_deref().unwrap_or("see `hidractl status`");
    match status.down_reason {
        Some(DownReason::Removed) if !config.node_ids().contains(status.node) => {
            return Ok(format!("Node {} is removed, and has gone down.", status.node));
        }
        Some(_) => bail!("{why}"),
        None if status.charter_pending => {
            bail!("timed out, and the change of the charter goes on: {why}")
        }
        None if status.charter_differs => {
            let undone = charter::changes(status, config).join("; ");
            bail!("the change ({undone}) did not take effect, as another came first or the view changed; check `hidractl history`, and reload again")
        }
        None => {}
    }
    // The daemon's frames are smaller than its `mtu` by their headers.
    if report.version.backend == Backend::Module && status.mtu != config.mtu() {
        note!("warning: the mtu stays {} until `hidractl down` and `hidractl up`", status.mtu);
    }
    Ok(match changes {
        [] => format!("Charter {} is in force, as in the file.", status.charter),
        _ => format!("Charter {} is in force: {}.", status.charter, changes.join("; ")),
    })
}

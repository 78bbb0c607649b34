//! `hidractl save`: writes a replicated object's state to a file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::NodeId;
use hidra_orb::{Options, Orb};
use serde_json::json;

use crate::draft::Draft;
use crate::output::Format;
use crate::values::{duration, up_to_max_nodes};

#[derive(clap::Args)]
pub struct Args {
    /// The object's name
    name: String,
    /// The file to write
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Save the replica on this node, whatever the others have
    #[arg(long, value_name = "ID", value_parser = up_to_max_nodes())]
    node: Option<NodeId>,
    /// How long a replica has for each answer
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    timeout: Duration,
}

pub fn run(Args { name, file, force, node, timeout }: &Args, format: Format) -> Result<()> {
    ensure!(*force || !file.exists(), "{} exists; choose another, or pass --force", file.display());
    let unwritten = || format!("cannot write {}", file.display());
    let mut draft = Draft::of(file, 0o600).with_context(unwritten)?;
    let orb = Orb::open_with(Options::default().timeout(*timeout))?;
    match *node {
        Some(node) => orb.save_from(name, node, &mut draft.file)?,
        None => orb.save(name, &mut draft.file)?,
    }
    let bytes = draft.publish(*force).with_context(unwritten)?.metadata()?.len();
    format.print(&json!({ "file": file, "bytes": bytes }), || {
        format!("saved {bytes} bytes to {}", file.display())
    })
}

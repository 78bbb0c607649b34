//! `hidractl save`: writes a replicated object's state to a file.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::NodeId;
use hidra_orb::{Options, Orb, ReplicaRole};
use serde_json::json;

use super::objects;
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
    /// Save the replica on this node, whatever the others have. It may lack writes
    #[arg(long, value_name = "ID", value_parser = up_to_max_nodes())]
    node: Option<NodeId>,
    /// How long a replica has for each answer
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    timeout: Duration,
}

/// Syncs each part as it is written. One large sync would hold up the replicas' logs on the same disk.
struct SyncingWriter<'a>(&'a File);

impl Write for SyncingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.0.sync_data().map(|()| written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn run(Args { name, file, force, node, timeout }: &Args, format: Format) -> Result<()> {
    ensure!(*force || !file.exists(), "{} exists; choose another, or pass --force", file.display());
    let unwritten = || format!("cannot write {}", file.display());
    let draft = Draft::of(file, 0o600).with_context(unwritten)?;
    let orb = Orb::open_with(Options::default().timeout(*timeout))?;
    match *node {
        Some(node) => {
            ensure!(
                !file.exists() || !is_out_of_date(&orb, name, node, *timeout)?,
                "the replica on node {node} is not current, so {} may have writes that it lacks; choose another file",
                file.display()
            );
            orb.save_from(name, node, &mut SyncingWriter(draft.file.as_file()))?;
            note!("warning: this is only what node {node} has, so answered writes may be missing");
        }
        None => orb.save(name, &mut SyncingWriter(draft.file.as_file()))?,
    }
    let bytes = draft.publish(*force).with_context(unwritten)?.metadata()?.len();
    let report = json!({ "file": file, "bytes": bytes, "may_lack_writes": node.is_some() });
    format.print(&report, || format!("saved {bytes} bytes to {}", file.display()))
}

fn is_out_of_date(orb: &Orb, name: &str, node: NodeId, patience: Duration) -> Result<bool> {
    let replicas = objects::replicas(orb, name, patience)?.replicas;
    let chosen = replicas.iter().find(|it| it.address.node == node);
    Ok(chosen.is_some_and(|it| !matches!(it.role, ReplicaRole::Serializer | ReplicaRole::Cohort)))
}

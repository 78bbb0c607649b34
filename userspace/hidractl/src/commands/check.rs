//! `hidractl check`: validates the configuration and its key file, and shows what they mean.

use std::io::ErrorKind;

use anyhow::Result;
use hidra::config::{Config, NodeConfig};
use hidra::keys::KeyError;
use hidra::Error;
use serde::Serialize;

use crate::output::{table, Format};
use crate::values::ConfigFile;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    config: Config,
    /// Unknown if the key file is out of this user's reach.
    key_count: Option<usize>,
    warnings: Vec<String>,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let config = args.file.load()?;
    let mut warnings = warnings(&config);
    let key_count = match config.load_keys() {
        Err(error) if is_denied(&error) => {
            warnings.push("the key file was not checked, since this user may not read it".into());
            None
        }
        keys => Some(keys?.map_or(0, |keys| keys.count())),
    };
    let report = Report { config, key_count, warnings };
    format.print(&report, || format!("{} is valid.\n{}", args.file.path.display(), render(&report)))
}

/// Whether the key file is only out of this user's reach, which is no fault of it.
pub fn is_denied(error: &Error) -> bool {
    matches!(error, Error::KeyFile { problem: KeyError::Unreadable(cause), .. }
        if cause.kind() == ErrorKind::PermissionDenied)
}

/// What is allowed, but seldom meant.
pub fn warnings(config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    if config.key_file().is_none() {
        warnings.push(
            "with `insecure = true`, anybody on the private network can read and forge frames"
                .into(),
        );
    }
    let total: u32 = config.nodes().iter().map(|node| u32::from(node.votes)).sum();
    // The tie-breaker is worth less than one vote.
    let is_vital = |node: &&NodeConfig| {
        2 * u32::from(node.votes) + u32::from(node.id == config.tie_breaker()) > total
    };
    match (config.nodes().len(), config.nodes().iter().find(is_vital).map(|node| node.id)) {
        (2, Some(id)) => warnings.push(format!("two nodes survive the loss of only one of them: without node {id} the other stops too; add a third, which may be a witness")),
        (3.., Some(id)) => warnings.push(format!("without node {id} the others are no quorum; spread the votes more evenly")),
        _ => {}
    }
    warnings
}

fn render(Report { config, key_count, warnings }: &Report) -> String {
    let mut lines = vec![format!(
        "Cluster {}, for the {}: heartbeat {:?}, lease {:?}, mtu {}, tie-breaker {}",
        config.name(),
        config.backend(),
        config.heartbeat(),
        config.lease(),
        config.mtu(),
        config.tie_breaker(),
    )];
    let keys = config.key_file().zip(*key_count);
    lines.extend(keys.map(|(path, count)| format!("Keys: {count} in {}", path.display())));
    let watchdog = config.watchdog();
    lines.extend(watchdog.map(|it| format!("Watchdog: {}, {:?}", it.device.display(), it.timeout)));
    let rows = config.nodes().iter().map(row);
    lines.push(format!("\n{}", table(["NODE", "ADDRESS", "VOTES", "INTERFACE", ""], rows)));
    lines.extend(warnings.iter().map(|warning| format!("\nwarning: {warning}")));
    lines.join("\n")
}

fn row(node: &NodeConfig) -> [String; 5] {
    let name = |name: &Option<String>| name.as_deref().unwrap_or("-").escape_debug().to_string();
    let (mut addresses, mut interfaces) = (node.address.to_string(), name(&node.interface));
    if let Some(second) = node.second_address {
        addresses += &format!(", {second}");
        interfaces += &format!(", {}", name(&node.second_interface));
    }
    let remark = if node.witness { "witness" } else { "" };
    [node.id.to_string(), addresses, node.votes.to_string(), interfaces, remark.into()]
}

//! `hidractl check`: validates the configuration file, and shows what it means.

use anyhow::Result;
use hidra::config::{Config, NodeConfig};

use crate::output::{table, Format};
use crate::values::ConfigFile;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let config = args.file.load()?;
    format.print(&config, || format!("{} is valid.\n{}", args.file.path.display(), render(&config)))
}

fn render(config: &Config) -> String {
    let row = |node: &NodeConfig| {
        let interface = node.interface.as_deref().unwrap_or("-").escape_debug().to_string();
        [node.id.to_string(), node.address.to_string(), node.votes.to_string(), interface]
    };
    format!(
        "Cluster {}, for the {}: heartbeat {:?}, lease {:?}, mtu {}, tie-breaker {}\n\n{}",
        config.name(),
        config.backend(),
        config.heartbeat(),
        config.lease(),
        config.mtu(),
        config.tie_breaker(),
        table(["NODE", "ADDRESS", "VOTES", "INTERFACE"], config.nodes().iter().map(row)),
    )
}

//! What the files say: the nodes in `hidra.toml`, and the users that Corosync's own files admit.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use hidra::config::{Config, NodeConfig};
use hidra::NodeId;
use hidra_cli::corosync_conf::Access;

pub struct Settings {
    pub config: Config,
    pub access: Access,
}

impl Settings {
    pub fn load(config: &Path, corosync: &Path) -> Result<Self> {
        let access = Access::load(corosync)?;
        Ok(Self {
            config: Config::load(config).with_context(|| config.display().to_string())?,
            access,
        })
    }

    /// Clients are not told of witnesses, which they would fence for never coming.
    pub fn hosts(&self) -> BTreeMap<NodeId, &NodeConfig> {
        self.config.nodes().iter().filter(|it| !it.witness).map(|it| (it.id, it)).collect()
    }
}

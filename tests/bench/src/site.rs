//! Nodes on which programs run: guests with the module, or `hidrad`s.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra_lab::Line;

use crate::row::Platform;
use crate::turns::Turn;

/// Those of most sites.
pub const NODES: [usize; 3] = [1, 2, 3];
pub const PATIENCE: Duration = Duration::from_secs(180);

pub trait Site {
    fn platform(&self) -> Platform;

    /// Its nodes are numbered from 1 to this.
    fn size(&self) -> usize;

    /// A node's IP address, for the peers.
    fn address(&self, node: usize) -> Ipv4Addr;

    /// Starts a script that ends in `exec`, in the site's folder. `HIDRA_DATA_DIR` is within that,
    /// so replicas and etcd store on one file system.
    fn spawn(&self, node: usize, script: &str) -> Result<Box<dyn Program>>;

    /// Starts a server, and waits for its first line.
    fn serve(&self, node: usize, command: &str) -> Result<Box<dyn Program>> {
        let mut server = self.spawn(node, &format!("exec {command}"))?;
        server.next_line()?;
        Ok(server)
    }

    /// Runs `hidra-probe` for one turn.
    fn probe(&self, node: usize, arguments: &str) -> Result<Turn> {
        Turn::of(&mut *self.spawn(node, &format!("exec hidra-probe {arguments}"))?)
    }
}

/// A running program. Dropping it kills it.
pub trait Program {
    fn next_line(&mut self) -> Result<Line>;

    fn write_line(&mut self) -> Result<()>;

    fn end_input(&mut self);

    /// Kills it, and waits until it is dead.
    fn kill(self: Box<Self>) -> Result<()>;

    fn samples(&mut self) -> Result<Vec<f64>> {
        let text = self.next_line()?.text;
        serde_json::from_str(&text).with_context(|| format!("{text:?} is no list of samples"))
    }
}

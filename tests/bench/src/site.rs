//! Three nodes on which programs run: guests with the module, or `hidrad`s on this machine.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra_lab::Line;

use crate::row::{Platform, Series};

pub const NODES: [usize; 3] = [1, 2, 3];
pub const PATIENCE: Duration = Duration::from_secs(180);
/// The contenders take so many turns, so that a busy moment of the host favours none.
const ROUNDS: usize = 3;

pub trait Site {
    fn platform(&self) -> Platform;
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

    /// Runs `hidra-probe`, and returns its samples.
    fn probe(&self, node: usize, arguments: &str) -> Result<Vec<f64>> {
        self.spawn(node, &format!("exec hidra-probe {arguments}"))?.samples()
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

/// Measures each contender in turn, several times over.
pub fn in_turn<T, const N: usize>(
    contenders: [(&str, T); N],
    mut measure: impl FnMut(&T) -> Result<Vec<f64>>,
) -> Result<[Series; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for ((label, contender), samples) in contenders.iter().zip(&mut samples) {
            samples.extend(measure(contender).with_context(|| label.to_string())?);
        }
    }
    let mut samples = samples.into_iter();
    Ok(contenders.map(|(label, _)| Series::new(label, samples.next().unwrap_or_default())))
}

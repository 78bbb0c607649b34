//! `hidrad`s on one machine's loopback.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::guests::Guests;
use crate::host;
use crate::row::Platform;
use crate::site::{Program, Site};

const UDP_PORT: u16 = 7400;
const TMPFS: &str = "/dev/shm";

enum Machine {
    /// With the site's folder.
    Host(TempDir),
    Guest(Box<Guests>),
}

pub struct Daemons {
    size: usize,
    programs: Vec<Box<dyn Program>>,
    machine: Machine,
}

impl Daemons {
    /// On this machine, with all files on a tmpfs.
    pub fn start(size: usize) -> Result<Self> {
        Self::start_in(Path::new(TMPFS), size)
    }

    /// With all files below `parent`.
    pub fn start_in(parent: &Path, size: usize) -> Result<Self> {
        let folder = TempDir::with_prefix_in("hidra-bench.", parent)
            .with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        Self::start_on(Machine::Host(folder), size)
    }

    /// All on the first guest.
    pub fn start_within(guests: Guests, size: usize) -> Result<Self> {
        guests.0.sh(1, "ip link set lo up")?;
        Self::start_on(Machine::Guest(Box::new(guests)), size)
    }

    fn start_on(machine: Machine, size: usize) -> Result<Self> {
        let mut site = Self { size, programs: Vec::new(), machine };
        let addresses = (1..=size).map(|node| format!("{}:{UDP_PORT}", site.address(node)));
        let (addresses, config) = (Vec::from_iter(addresses).join(" "), "--config hidra.toml");
        site.run(
            1,
            &format!("hidractl init {config} --name bench --insecure --mtu 9000 {addresses}"),
        )?;
        for node in 1..=size {
            let daemon = site.serve(node, "hidrad 2>&1")?;
            site.programs.push(daemon);
            site.run(node, &format!("hidractl up {config} --node {node} --state {node}.state"))?;
        }
        let wait = format!("hidractl wait --members {size} --timeout 60");
        (1..=size).try_for_each(|node| site.run(node, &wait))?;
        Ok(site)
    }

    fn run(&self, node: usize, command: &str) -> Result<()> {
        let script = format!("said=$({command} 2>&1) || {{ echo \"$said\" >&2; exit 1; }}; echo");
        self.spawn(node, &script)?.next_line().map(drop).with_context(|| command.to_owned())
    }
}

impl Site for Daemons {
    fn platform(&self) -> Platform {
        Platform::Native
    }

    fn size(&self) -> usize {
        self.size
    }

    /// All of 127/8 is loopback, and with addresses of its own a run is in nobody's way.
    fn address(&self, node: usize) -> Ipv4Addr {
        let [.., high, low] = std::process::id().to_be_bytes();
        Ipv4Addr::new(127, 200 + node as u8, high, low)
    }

    fn spawn(&self, node: usize, script: &str) -> Result<Box<dyn Program>> {
        let script = format!(
            "export HIDRA_SOCKET=$PWD/{node}.sock HIDRA_DATA_DIR=$PWD/{node}.objects\n{script}"
        );
        match &self.machine {
            Machine::Host(folder) => host::spawn(folder.path(), &script),
            Machine::Guest(guests) => guests.spawn(1, &script),
        }
    }
}

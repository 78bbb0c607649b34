//! The files and addresses of a throw-away cluster on loopback.

use std::fmt::Write as _;
use std::fs::{self, DirBuilder};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::config::{Config, DEFAULT_KEY_FILE};
use hidra::keys::Keys;
use hidra::UpOptions;
use hidra::{BootTime, Endpoint, Node, NodeId, NodeSet, Status, Wait};
use tempfile::TempDir;

use crate::sys;

/// Below the ports that Linux hands out by itself, so that one found free stays so.
const PORTS: std::ops::Range<u16> = 7400..32000;
/// The longest quarantine of a node that keeps crashing is about 100 leases.
const PATIENCE_LEASES: u32 = 240;
/// A lease that lapses and is renewed before the node notices leaves no event.
const RECHECK: Duration = Duration::from_millis(100);

/// A new directory with all that a throw-away cluster stores: its configuration and key, and each
/// node's socket, state file and objects. Dropping it removes the directory.
pub struct Sandbox {
    directory: TempDir,
    config: Config,
}

impl Sandbox {
    /// Prepares for the nodes 1 to `size`, with the default timing unless a lease is given.
    pub fn create(size: u32, lease: Option<Duration>) -> Result<Self> {
        // The directory is always a new one, so what a killed cluster left is never met again.
        let directory = tempfile::Builder::new().prefix("hidra-").tempdir();
        let directory = directory.context("cannot make a directory; check TMPDIR")?;
        let file = directory.path().join("hidra.toml");
        fs::write(&file, configuration(size, lease)?)?;
        Keys::generate()?.create(file.with_file_name(DEFAULT_KEY_FILE))?;
        let sandbox = Self { directory, config: Config::load(&file)? };
        (1..=size).try_for_each(|id| DirBuilder::new().mode(0o700).create(sandbox.objects(id)))?;
        Ok(sandbox)
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Where a node's daemon is to listen.
    pub fn socket(&self, id: NodeId) -> PathBuf {
        self.path().join(format!("{id}.sock"))
    }

    /// Where a node's replicas store by default, because it is beside their socket.
    pub fn objects(&self, id: NodeId) -> PathBuf {
        self.socket(id).with_extension("objects")
    }

    /// Brings up a node whose daemon listens.
    pub fn up(&self, id: NodeId) -> Result<()> {
        let mut options = UpOptions::default();
        (options.node, options.state) = (Some(id), Some(self.socket(id).with_extension("state")));
        Ok(self.node(id)?.up(&self.config, &options).map(drop)?)
    }

    /// Waits until these nodes, and no others, are in one open view.
    pub fn await_view(&self, ids: NodeSet) -> Result<()> {
        let nodes = ids.iter().map(|id| self.node(id)).collect::<Result<Vec<_>, _>>()?;
        let began = BootTime::now();
        loop {
            let all = nodes.iter().map(Node::status).collect::<Result<Vec<_>, _>>()?;
            let is_ready = |it: &Status| {
                it.open && it.member_ids() == ids && all.iter().all(|other| other.view <= it.view)
            };
            let Some(late) = all.iter().position(|it| !is_ready(it)) else { return Ok(()) };
            let patience = PATIENCE_LEASES * all[late].lease;
            ensure!(
                BootTime::now() < began + patience,
                "no cluster formed within {patience:?}; try fewer nodes, and let UDP through on loopback"
            );
            nodes[late].next_event(Wait::For(RECHECK))?;
        }
    }

    fn node(&self, id: NodeId) -> hidra::Result<Node> {
        Node::open_at(&Endpoint::Socket(self.socket(id)))
    }
}

impl Drop for Sandbox {
    /// Replicas outlive their nodes, and may still be making files. Under another name they cannot.
    fn drop(&mut self) {
        let (directory, ended) = (self.path(), self.path().with_extension("ended"));
        if let Err(error) = fs::rename(directory, &ended).and_then(|()| fs::remove_dir_all(&ended))
        {
            note!("cannot remove {} as {}: {error}", directory.display(), ended.display());
        }
    }
}

fn configuration(size: u32, lease: Option<Duration>) -> Result<String> {
    // Stored objects are filed under their cluster's name, wherever their folder is.
    let name = format!("local-{:016x}", u64::from_ne_bytes(sys::random()?));
    let mut text = format!("version = 1\nname = \"{name}\"\nmtu = 9000\n");
    if let Some(millis) = lease.map(|lease| lease.as_millis()) {
        writeln!(text, "timing = {{ heartbeat = \"25ms\", lease = \"{millis}ms\" }}")?;
    }
    for id in 1..=size {
        write!(text, "\n[[node]]\nid = {id}\naddress = \"{}\"\n", free_address()?)?;
    }
    Ok(text)
}

/// A node takes two ports. Those of a node that is down look free, so the search never goes back.
fn free_address() -> Result<SocketAddr> {
    static PAIRS_TRIED: AtomicUsize = AtomicUsize::new(0);
    // All of 127/8 is loopback. With an address of its own, no other process is in the way.
    let host = Ipv4Addr::from_bits(Ipv4Addr::new(127, 64, 0, 0).to_bits() | std::process::id());
    let is_free = |port: u16| UdpSocket::bind((host, port)).is_ok();
    let pairs = PORTS.len() / 2;
    let next = |_| PORTS.start + 2 * (PAIRS_TRIED.fetch_add(1, Ordering::Relaxed) % pairs) as u16;
    let port = (0..pairs).map(next).find(|&port| is_free(port) && is_free(port + 1));
    Ok((host, port.context("no UDP port is free on loopback; check that `lo` is up")?).into())
}

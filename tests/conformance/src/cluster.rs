//! Three nodes on either backend.

use std::fs::File;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{ensure, Context, Result};
use hidra::config::Config;
use hidra::{Backend, Endpoint, Node, NodeId, Port, PortOptions, Status, UpOptions};
use nix::sched::{setns, CloneFlags};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::programs::{built, Running};
use crate::{eventually, until, Mailbox};

const NODES: [NodeId; 3] = [1, 2, 3];
/// The lease outlasts any stall of a working host, so views change only when a test says so.
const SETTINGS: &str = r#"
    version = 1
    name = "conformance"
    interface = "eth0"
    timing = { heartbeat = "50ms", lease = "2s" }
"#;

static NAMESPACES_IN_USE: Mutex<()> = Mutex::new(());
/// Below the ports that Linux hands out by itself.
static NEXT_UDP_PORT: AtomicU16 = AtomicU16::new(7400);

enum Hosts {
    Daemons(Vec<Running>),
    Namespaces { paths: Vec<PathBuf>, _turn: MutexGuard<'static, ()> },
}

/// Nodes 1, 2 and 3, with blank state files. Dropping it takes them down.
pub struct Cluster {
    hosts: Hosts,
    config: Config,
    directory: TempDir,
}

impl Cluster {
    /// One whose three nodes are in an open view.
    pub fn start() -> Result<Self> {
        Self::start_only(&NODES)
    }

    /// One in which only these nodes are up, and in an open view.
    pub fn start_only(ids: &[NodeId]) -> Result<Self> {
        let (hosts, addresses) = match std::env::var("HIDRA_CONFORMANCE_NAMESPACES") {
            Ok(list) => {
                let _turn = NAMESPACES_IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
                let paths = list.split_whitespace().map(Into::into).collect();
                (Hosts::Namespaces { paths, _turn }, NODES.map(|id| format!("02000000000{id}")))
            }
            Err(_) => (Hosts::Daemons(Vec::new()), NODES.map(|_| free_udp_address())),
        };
        let table = |(id, address)| format!("[[node]]\nid = {id}\naddress = \"{address}\"\n");
        let tables: String = NODES.into_iter().zip(addresses).map(table).collect();
        let config = format!("{SETTINGS}{tables}").parse()?;
        let mut cluster = Self { hosts, config, directory: tempfile::tempdir()? };
        if cluster.backend() == Backend::Daemon {
            let daemons = NODES.map(|id| cluster.start_daemon(id));
            cluster.hosts = Hosts::Daemons(daemons.into_iter().collect::<Result<_>>()?);
        }
        ids.iter().try_for_each(|&id| cluster.up(id))?;
        cluster.agree(ids).map(|_| cluster)
    }

    /// What runs the nodes.
    pub fn backend(&self) -> Backend {
        self.config.backend()
    }

    /// The path of a file that goes with the cluster.
    pub fn file(&self, name: impl AsRef<str>) -> PathBuf {
        self.directory.path().join(name.as_ref())
    }

    /// A new handle on a node.
    pub fn node(&self, id: NodeId) -> hidra::Result<Node> {
        self.at(id, Node::open_at)
    }

    /// A new port on a node.
    pub fn port(&self, id: NodeId) -> hidra::Result<Mailbox> {
        self.port_with(id, PortOptions::default())
    }

    /// The same, with options.
    pub fn port_with(&self, id: NodeId, options: PortOptions) -> hidra::Result<Mailbox> {
        self.at(id, |endpoint| Port::open_at(endpoint, options)).map(Mailbox::new)
    }

    /// Brings a node up.
    pub fn up(&self, id: NodeId) -> hidra::Result<()> {
        let mut options = UpOptions::default();
        (options.node, options.bootstrap) = (Some(id), true);
        options.state = Some(self.file(format!("{id}.state")));
        let config = &self.config;
        self.at(id, |endpoint| Node::open_at(endpoint)?.up(config, &options).map(drop))
    }

    /// Has a node say goodbye.
    pub fn down(&self, id: NodeId) -> hidra::Result<()> {
        self.node(id)?.down()
    }

    /// Waits until exactly these nodes, by rising id, are in one open view. Returns the master's status.
    pub fn agree(&self, ids: &[NodeId]) -> Result<Status> {
        let nodes = ids.iter().map(|&id| self.node(id)).collect::<Result<Vec<_>, _>>()?;
        eventually(&format!("an open view of {ids:?}"), || {
            let all = nodes.iter().map(Node::status).collect::<Result<Vec<_>, _>>()?;
            let is_whole = |it: &Status| it.member_ids().iter().eq(ids.iter().copied());
            let is_agreed = all.iter().all(|it| it.open && it.view == all[0].view && is_whole(it));
            Ok(all.into_iter().next().filter(|_| is_agreed))
        })
    }

    /// A `hidractl` that acts on a node.
    pub fn hidractl(&self, id: NodeId) -> Result<Command> {
        let mut command;
        match &self.hosts {
            Hosts::Daemons(_) => {
                command = built("hidractl");
                command.env("HIDRA_SOCKET", self.socket(id));
            }
            Hosts::Namespaces { paths, .. } => {
                command = Command::new("hidractl");
                let namespace = File::open(&paths[id as usize - 1])?;
                let enter = move || Ok(setns(&namespace, CloneFlags::CLONE_NEWNET)?);
                // SAFETY: `enter` makes one system call, and neither allocates nor locks.
                unsafe { command.env_remove("HIDRA_SOCKET").pre_exec(enter) };
            }
        }
        Ok(command)
    }

    /// What `hidractl --json` answers on a node.
    pub fn ask(&self, id: NodeId, line: &str) -> Result<Value> {
        let output = self.hidractl(id)?.arg("--json").args(line.split(' ')).output()?;
        ensure!(output.status.success(), "{line}: {output:?}");
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Sends a signal to a node's daemon.
    pub fn signal_daemon(&self, id: NodeId, signal: Signal) -> Result<()> {
        let Hosts::Daemons(daemons) = &self.hosts else {
            anyhow::bail!("the module has no daemon")
        };
        daemons[id as usize - 1].signal(signal)
    }

    /// Starts a new daemon for a node whose last has ended, and brings it up.
    pub fn replace_daemon(&mut self, id: NodeId) -> Result<()> {
        let daemon = self.start_daemon(id)?;
        let Hosts::Daemons(daemons) = &mut self.hosts else {
            anyhow::bail!("the module has no daemon")
        };
        daemons[id as usize - 1] = daemon;
        Ok(self.up(id)?)
    }

    fn start_daemon(&self, id: NodeId) -> Result<Running> {
        let mut command = built("hidrad");
        command.arg("--socket").arg(self.socket(id)).stdin(Stdio::null());
        let daemon = Running::start(&mut command).context("cannot start hidrad")?;
        until("hidrad to listen", || Ok(self.node(id).is_ok())).map(|()| daemon)
    }

    fn socket(&self, id: NodeId) -> PathBuf {
        self.file(format!("{id}.sock"))
    }

    /// Runs `open` where a program on that node would be.
    fn at<T: Send>(&self, id: NodeId, open: impl FnOnce(&Endpoint) -> T + Send) -> T {
        let Hosts::Namespaces { paths, .. } = &self.hosts else {
            return open(&Endpoint::Socket(self.socket(id)));
        };
        let namespace = File::open(&paths[id as usize - 1]).expect("the namespace exists");
        let inside = || {
            setns(namespace, CloneFlags::CLONE_NEWNET).expect("the suite runs as root");
            open(&Endpoint::Device)
        };
        thread::scope(|scope| scope.spawn(inside).join()).expect("it did not panic")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Hosts::Namespaces { .. } = self.hosts {
            NODES.into_iter().for_each(|id| _ = self.down(id));
        }
    }
}

/// Two free ports, on an address of loopback that is this process's alone.
fn free_udp_address() -> String {
    let host = Ipv4Addr::from_bits(Ipv4Addr::new(127, 64, 0, 0).to_bits() | std::process::id());
    let is_free = |port: u16| UdpSocket::bind((host, port)).is_ok();
    let mut candidates = (0..1000).map(|_| NEXT_UDP_PORT.fetch_add(2, Ordering::Relaxed));
    let port = candidates.find(|&port| is_free(port) && is_free(port + 1));
    format!("{host}:{}", port.expect("loopback is up"))
}

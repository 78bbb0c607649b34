//! A few nodes on either backend.

mod commands;
mod faults;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use hidra::config::Config;
use hidra::keys::Keys;
use hidra::UpOptions;
use hidra::{
    Backend, Broadcast, BroadcastOptions, DownReason, Endpoint, Node, NodeId, Port, PortOptions,
    Status,
};
use hidra_orb::{EventLoop, Host, Options, Orb};
use nix::sched::{setns, CloneFlags};
use tempfile::TempDir;

use crate::loopback::Loopback;
use crate::plan::HOSTS;
use crate::programs::{built, Running};
use crate::{eventually, until, Mailbox, Plan, PATIENCE};

static NAMESPACES_IN_USE: Mutex<()> = Mutex::new(());

enum Hosts {
    Daemons { running: Vec<Running>, network: Loopback },
    Namespaces { paths: Vec<PathBuf>, _turn: MutexGuard<'static, ()> },
}

/// Hosts 1 to 4, each with a folder for its configuration, keys, state and stored objects. Dropping
/// it takes their nodes down.
pub struct Cluster {
    hosts: Hosts,
    plan: Plan,
    /// The NICs to set up again for the next test.
    unplugged: Mutex<Vec<(NodeId, u32)>>,
    directory: TempDir,
}

impl Cluster {
    /// Nodes 1, 2 and 3 in an open view.
    pub fn start() -> Result<Self> {
        Self::start_with(&Plan::of(&[1, 2, 3]))
    }

    /// The same cluster, with only these nodes up.
    pub fn start_only(ids: &[NodeId]) -> Result<Self> {
        Self::prepare(&Plan::of(&[1, 2, 3]))?.form(ids)
    }

    /// All nodes of `plan` in an open view.
    pub fn start_with(plan: &Plan) -> Result<Self> {
        Self::prepare(plan)?.form(&plan.ids())
    }

    /// One whose hosts all have `plan` and the same key, and whose nodes are down and blank.
    pub fn prepare(plan: &Plan) -> Result<Self> {
        let hosts = match std::env::var("HIDRA_CONFORMANCE_NAMESPACES") {
            Ok(list) => {
                let _turn = NAMESPACES_IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
                Hosts::Namespaces {
                    paths: list.split_whitespace().map(Into::into).collect(),
                    _turn,
                }
            }
            Err(_) => Hosts::Daemons { running: Vec::new(), network: Loopback::new(plan)? },
        };
        let mut cluster = Self {
            hosts,
            plan: plan.clone(),
            unplugged: Mutex::default(),
            directory: tempfile::tempdir()?,
        };
        let keys = Keys::generate()?;
        for id in HOSTS {
            fs::create_dir(cluster.file(id.to_string()))?;
            keys.create(cluster.key_file(id))?;
            if cluster.backend() == Backend::Daemon {
                let daemon = cluster.start_daemon(id)?;
                cluster.daemons()?.push(daemon);
            }
        }
        cluster.configure(&HOSTS, plan).map(|()| cluster)
    }

    /// Brings up these nodes as a new cluster, and waits for their view.
    pub fn form(self, ids: &[NodeId]) -> Result<Self> {
        ids.iter().try_for_each(|&id| self.launch(id, true))?;
        self.agree(ids).map(|_| self)
    }

    /// What runs the nodes.
    pub fn backend(&self) -> Backend {
        match self.hosts {
            Hosts::Daemons { .. } => Backend::Daemon,
            Hosts::Namespaces { .. } => Backend::Module,
        }
    }

    /// Writes the configuration of these hosts.
    pub fn configure(&self, ids: &[NodeId], plan: &Plan) -> Result<()> {
        for &host in ids {
            let text = plan.render(|id, link| match &self.hosts {
                Hosts::Daemons { network, .. } => network.address(host, (id, link)).to_string(),
                Hosts::Namespaces { .. } => format!("02:00:00:00:0{}:0{id}", link - 1),
            })?;
            let folder = self.file(host.to_string());
            fs::write(self.config_file(host), format!("state_dir = {folder:?}\n{text}"))?;
        }
        Ok(())
    }

    /// Gives these hosts a new configuration, and runs `hidractl reload` on each in turn.
    pub fn reload(&self, ids: &[NodeId], plan: &Plan) -> Result<()> {
        self.configure(ids, plan)?;
        ids.iter().try_for_each(|&id| self.run(id, "reload").map(drop))
    }

    /// A host's configuration.
    pub fn config(&self, id: NodeId) -> Config {
        Config::load(self.config_file(id)).expect("a plan is a valid configuration")
    }

    /// A host's key file.
    pub fn key_file(&self, id: NodeId) -> PathBuf {
        self.file(format!("{id}/hidra.key"))
    }

    /// A host's state file.
    pub fn state_file(&self, id: NodeId) -> PathBuf {
        self.file(format!("{id}/node.state"))
    }

    /// Where a host's replicas store their objects. The first of them creates it.
    pub fn data_dir(&self, id: NodeId) -> PathBuf {
        self.file(format!("{id}/objects"))
    }

    /// The files that a host has of an object, apart from those that were moved aside.
    pub fn stored_files(&self, id: NodeId, object: &str) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for cluster in fs::read_dir(self.data_dir(id))? {
            let folder = cluster?.path().join(format!("{id}/{object}/current"));
            if folder.exists() {
                for file in fs::read_dir(folder)? {
                    files.push(file?.path());
                }
            }
        }
        Ok(files)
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

    /// A new ORB on a node.
    pub fn orb(&self, id: NodeId) -> hidra::Result<Orb> {
        self.orb_with(id, Options::default())
    }

    /// The same, with options.
    pub fn orb_with(&self, id: NodeId, options: Options) -> hidra::Result<Orb> {
        self.at(id, |it| Orb::open_with(options.endpoint(it.clone()).timeout(PATIENCE)))
    }

    /// One whose event loop the test runs.
    pub fn driven_orb(&self, id: NodeId) -> hidra::Result<(Orb, EventLoop)> {
        self.at(id, |it| {
            Orb::open_driven(Options::default().endpoint(it.clone()).timeout(PATIENCE))
        })
    }

    /// A new host of replicas on a node. Only a test's faults get it fenced.
    pub fn host(&self, id: NodeId) -> hidra::Result<Host> {
        let options = Options::default().timeout(PATIENCE).check_in(PATIENCE);
        let options = options.data_dir(self.data_dir(id));
        self.at(id, |endpoint| Host::open_with(options.endpoint(endpoint.clone())))
    }

    /// A new member of a broadcast group on a node.
    pub fn broadcast(
        &self,
        id: NodeId,
        group: &str,
        patience: Duration,
    ) -> hidra::Result<Broadcast> {
        let options = BroadcastOptions::default().patience(patience);
        self.at(id, |endpoint| Broadcast::join_with(group, options.endpoint(endpoint.clone())))
    }

    /// A new host of replicas on a node, with these options alone.
    pub fn host_with(&self, id: NodeId, options: Options) -> hidra::Result<Host> {
        self.at(id, |endpoint| Host::open_with(options.endpoint(endpoint.clone())))
    }

    /// Brings a node up. If it is blank, it has no vote until the others admit it.
    pub fn up(&self, id: NodeId) -> hidra::Result<()> {
        self.launch(id, false)
    }

    /// Has a node say goodbye.
    pub fn down(&self, id: NodeId) -> hidra::Result<()> {
        self.node(id)?.down()
    }

    /// Waits until exactly these nodes, by rising id, are in one open view. Returns the master's status.
    pub fn agree(&self, ids: &[NodeId]) -> Result<Status> {
        let open_view =
            |it: &Status| it.open.then(|| (it.view.into(), it.member_ids().iter().collect()));
        hidra_lab::agreement(PATIENCE, ids, |id| Ok(self.node(id)?.status()?), open_view)
    }

    /// Waits for a node to go down by itself, which must be for this reason.
    pub fn await_down(&self, id: NodeId, expected: DownReason) -> Result<()> {
        let node = self.node(id)?;
        let reason =
            eventually(&format!("node {id} to go down"), || Ok(node.status()?.down_reason))?;
        ensure!(reason == expected, "node {id} went down as {reason:?}, not {expected:?}");
        Ok(())
    }

    /// Waits for a node that is up to learn that the charter does not list it.
    pub fn await_unlisted(&self, id: NodeId) -> Result<()> {
        let node = self.node(id)?;
        until(&format!("node {id} to learn that it is out"), || {
            let status = node.status()?;
            ensure!(!status.quorate && status.down_reason.is_none(), "{status:?}");
            Ok(!status.configured.contains(id))
        })
    }

    fn launch(&self, id: NodeId, bootstrap: bool) -> hidra::Result<()> {
        let (config, mut options) = (self.config(id), UpOptions::default());
        (options.node, options.bootstrap) = (Some(id), bootstrap);
        self.at(id, |endpoint| Node::open_at(endpoint)?.up(&config, &options).map(drop))
    }

    fn daemons(&mut self) -> Result<&mut Vec<Running>> {
        let Hosts::Daemons { running, .. } = &mut self.hosts else {
            bail!("the module has no daemon")
        };
        Ok(running)
    }

    fn config_file(&self, id: NodeId) -> PathBuf {
        self.file(format!("{id}/hidra.toml"))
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
            HOSTS.into_iter().for_each(|id| _ = self.down(id));
            let unplugged = self.unplugged.get_mut().map(std::mem::take).unwrap_or_default();
            unplugged.into_iter().for_each(|(id, link)| _ = self.plug(id, link));
        }
    }
}

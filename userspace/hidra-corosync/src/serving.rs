//! The daemon's loop, which carries requests to the services and their answers back.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure, Context, Result};
use hidra::{BootTime, Node};
use hidra_corosync_core::Daemon;
use nix::errno::Errno;
use nix::sys::resource::{getrlimit, setrlimit, Resource};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use sd_notify::NotifyState;
use tracing::{info, warn};

use crate::backlog::Backlog;
use crate::cluster::Cluster;
use crate::connector::{charter_of, Connector};
use crate::services::{self, Ending, Services};
use crate::settings::Settings;
use crate::sys::{self, Activity, Server};

/// It is below the monitor's 50, which nothing may starve.
const PRIORITY: i32 = 40;
/// How long a daemon that ends waits for its last requests to reach the others.
const LAST_WAIT: Duration = Duration::from_secs(2);
/// While its requests are on their way, further ones gather until those are back, or for so long.
const GATHERING: Duration = Duration::from_millis(10);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

struct Serving {
    server: Server,
    backlog: Backlog,
    cluster: Cluster,
    daemon: Daemon,
    services: Services,
    signals: SignalFd,
}

pub fn run(config: PathBuf, corosync_dir: PathBuf) -> Result<()> {
    let stopping = Signal::SIGTERM | Signal::SIGINT;
    stopping.thread_block()?;
    let signals = SignalFd::with_flags(&stopping, SfdFlags::SFD_CLOEXEC)?;
    let load = move || Settings::load(&config, &corosync_dir);
    let (settings, status) = (load()?, Node::open()?.status()?);
    ensure!(status.node != 0, "this node has never been up; run `hidractl up` first");
    ensure!(
        settings.hosts().contains_key(&status.node),
        "node {} is a witness, or is not in the configuration, so it has no place in a ring",
        status.node
    );
    // Pacemaker trusts no other server.
    ensure!(nix::unistd::geteuid().is_root(), "it must run as root");
    ensure!(
        Path::new("/dev/shm").is_dir(),
        "there is no /dev/shm, which clients' buffers need; mount a tmpfs there"
    );
    let most = getrlimit(Resource::RLIMIT_NOFILE)?.1;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    if let Err(errno) = sys::set_real_time_priority(PRIORITY) {
        warn!("it has no real-time priority, so a busy host can delay what it tells its clients: {errno}");
    }
    let server = Server::listen(&services::NAMES).map_err(|errno| match errno {
        Errno::EADDRINUSE => {
            anyhow!("Corosync or another hidra-corosync runs here; stop that first")
        }
        _ => anyhow!("cannot listen for clients: {errno}"),
    })?;
    let daemon = Daemon::new(status.node, charter_of(&status));
    let services = Services::new(&daemon, settings, Box::new(load));
    let cluster = Cluster::new(Connector::start(status.node)?);
    sd_notify::notify(false, &[NotifyState::Ready]).context("cannot tell systemd")?;
    info!("it serves as node {}", status.node);
    Serving { server, backlog: Backlog::default(), cluster, daemon, services, signals }.run()
}

impl Serving {
    fn run(mut self) -> Result<()> {
        let mut limit = Duration::ZERO;
        let ending = loop {
            limit = self.take_turn(limit)?;
            if let Some(ending) = self.services.ending.take() {
                break ending;
            }
        };
        if let Ending::Killed { by, reason } = ending {
            self.server.disconnect_all();
            bail!("a client on node {by} has ended this daemon: {reason:?}");
        }
        // The others act differently on a process that has left and on one that went with its node.
        let end = Instant::now() + LAST_WAIT;
        limit = Duration::ZERO;
        loop {
            self.server.disconnect_all();
            limit = self.take_turn(limit.min(end.saturating_duration_since(Instant::now())))?;
            if self.daemon.is_drained() || Instant::now() >= end {
                self.server.disconnect_all();
                info!("it has stopped");
                return Ok(());
            }
        }
    }

    /// Waits for at most `limit`, acts on all that has happened, and returns the next limit.
    fn take_turn(&mut self, limit: Duration) -> Result<Duration> {
        let watched = [self.signals.as_fd(), self.cluster.descriptor()];
        // This thread would otherwise be woken for each message, ahead of the client that is sending more.
        let is_gathering = self.daemon.has_sent_any();
        let (deferred, limit) =
            if is_gathering { (Some(services::CPG), limit.min(GATHERING)) } else { (None, limit) };
        if self.server.poll(&watched, deferred, limit).context("cannot wait for clients")?[0] {
            self.signals.read_signal()?;
            self.services.ending = Some(Ending::Requested);
        }
        let lease_check =
            self.cluster.receive(&mut self.daemon, &mut |it| self.services.handle_event(it));
        let mut activities = self.server.take_activities();
        loop {
            activities.into_iter().for_each(|it| self.handle(it));
            self.cluster.flush(&mut self.daemon, &mut |it| self.services.handle_event(it));
            let answers = self.services.settle(&self.daemon);
            self.send();
            let retry = self.backlog.retry(&mut self.server);
            // Sending can end a connection.
            activities = self.server.take_activities();
            if activities.is_empty() {
                self.server.pause((!self.daemon.has_room()).then_some(services::CPG));
                let limits = [lease_check.map(BootTime::remaining), answers, retry];
                return Ok(limits.into_iter().flatten().fold(LONGEST_SLEEP, Duration::min));
            }
        }
    }

    fn handle(&mut self, activity: Activity) {
        let Self { cluster, daemon, services, .. } = self;
        match activity {
            Activity::Opened(client) => services.handle_opened(client),
            Activity::Request(client, bytes) => {
                services.handle_request(daemon, &|| cluster.links(), client, &bytes)
            }
            Activity::Closed(client) => services.handle_closed(daemon, client),
        }
        // Only the backlog has limits.
        self.send();
    }

    fn send(&mut self) {
        // A client that has been let in connects as soon as it is told so.
        self.services.take_access().into_iter().for_each(|it| self.server.set_access(it));
        for (client, lane, bytes) in self.services.outbox.take() {
            self.backlog.send(&mut self.server, client, lane, bytes);
        }
    }
}

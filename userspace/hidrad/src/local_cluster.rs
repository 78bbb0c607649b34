//! `hidrad --local N`: a whole cluster on loopback. Each node is a `hidrad` process of its own, so
//! that it can be killed or stopped like a real one.

use std::fmt::Write as _;
use std::fs::{self, DirBuilder};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::config::{Config, DEFAULT_KEY_FILE};
use hidra::keys::Keys;
use hidra::{BootTime, Endpoint, Node, NodeId, UpOptions, Wait};
use nix::sys::signal::{kill, Signal};
use nix::unistd::Pid;

use crate::sys;

/// Below the ports that Linux hands out by itself, so that one found free stays so.
const PORTS: std::ops::Range<u16> = 7400..32000;
const PATIENCE: Duration = Duration::from_secs(60);
/// A lease that lapses and is renewed before the node notices leaves no event.
const RECHECK: Duration = Duration::from_millis(100);

/// Runs the cluster until a signal asks it to stop.
pub fn run(size: u32) -> Result<()> {
    let stop = sys::block_stop_signals()?;
    // The directory is always a new one, so what a killed cluster left is never met again.
    let directory = tempfile::Builder::new().prefix("hidra-").tempdir();
    let directory = directory.context("cannot make a directory; check TMPDIR")?;
    let file = directory.path().join("hidra.toml");
    fs::write(&file, configuration(size)?)?;
    Keys::generate()?.create(file.with_file_name(DEFAULT_KEY_FILE))?;
    let config = Config::load(&file)?;

    let start = |id| Member::start(directory.path(), id);
    let members = (1..=size).map(start).collect::<Result<Vec<_>>>()?;
    let nodes = members.iter().map(|member| member.up(&config)).collect::<Result<Vec<_>>>()?;
    let deadline = BootTime::now() + PATIENCE;
    nodes.iter().try_for_each(|node| await_all(node, deadline))?;

    let lines: Vec<_> = members.iter().map(Member::shell_line).collect();
    writeln!(io::stdout(), "{}", lines.join("\n"))?;
    note!("the cluster is up; paste one of these lines into another shell, and run `hidractl`");
    note!("Ctrl-C ends it, and removes {}", directory.path().display());
    stop.wait()?;
    drop((nodes, members));
    remove(directory.path())
}

/// Replicas outlive their nodes, and may still be making files. Under another name they cannot.
fn remove(directory: &Path) -> Result<()> {
    let ended = directory.with_extension("ended");
    (fs::rename(directory, &ended).and_then(|()| fs::remove_dir_all(&ended)))
        .with_context(|| format!("cannot remove {} as {}", directory.display(), ended.display()))
}

fn configuration(size: u32) -> Result<String> {
    // All of 127/8 is loopback. With an address of its own, no other cluster is in the way.
    let host = Ipv4Addr::from_bits(Ipv4Addr::new(127, 64, 0, 0).to_bits() | std::process::id());
    let is_free = |port: u16| UdpSocket::bind((host, port)).is_ok();
    let mut free = PORTS.step_by(2).filter(|&port| is_free(port) && is_free(port + 1));
    // Stored objects are filed under their cluster's name, wherever their folder is.
    let name = format!("local-{:016x}", u64::from_ne_bytes(sys::random()?));
    let mut text = format!("version = 1\nname = \"{name}\"\nmtu = 9000\n");
    for id in 1..=size {
        let port = free.next().context("no UDP port is free on loopback; check that `lo` is up")?;
        write!(text, "\n[[node]]\nid = {id}\naddress = \"{}\"\n", SocketAddr::from((host, port)))?;
    }
    Ok(text)
}

fn await_all(node: &Node, deadline: BootTime) -> Result<()> {
    loop {
        let status = node.status()?;
        if status.open && status.member_ids() == status.configured {
            return Ok(());
        }
        ensure!(
            BootTime::now() < deadline,
            "no cluster formed within {PATIENCE:?}; try fewer nodes, and let UDP through on loopback"
        );
        node.next_event(Wait::For(RECHECK))?;
    }
}

/// One node's daemon. Dropping it ends that.
struct Member {
    id: NodeId,
    socket: PathBuf,
    daemon: Child,
}

impl Member {
    /// Returns once the daemon listens.
    fn start(directory: &Path, id: NodeId) -> Result<Self> {
        let socket = directory.join(format!("{id}.sock"));
        // Replicas store here by default, because it is beside their node's socket.
        DirBuilder::new().mode(0o700).create(socket.with_extension("objects"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("--socket").arg(&socket).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut member = Self { id, socket, daemon: sys::tie_to_parent(&mut command).spawn()? };

        let mut log = BufReader::new(member.daemon.stderr.take().expect("it is piped"));
        let mut first_words = String::new();
        log.read_line(&mut first_words)?;
        ensure!(member.socket.exists(), "node {id} did not start; check TMPDIR: {first_words}");
        sys::spawn("hidrad-log", move || _ = io::copy(&mut log, &mut io::stderr()))?;
        Ok(member)
    }

    fn up(&self, config: &Config) -> Result<Node> {
        let mut options = UpOptions::default();
        (options.node, options.state) = (Some(self.id), Some(self.socket.with_extension("state")));
        let node = Node::open_at(&Endpoint::Socket(self.socket.clone()))?;
        node.up(config, &options)?;
        Ok(node)
    }

    fn shell_line(&self) -> String {
        let quoted = self.socket.to_string_lossy().replace('\'', r"'\''");
        format!("export HIDRA_SOCKET='{quoted}'  # node {}, pid {}", self.id, self.daemon.id())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // The user may have stopped it. Until it is waited for, its number is nobody else's.
        for signal in [Signal::SIGTERM, Signal::SIGCONT] {
            let _ = kill(Pid::from_raw(self.daemon.id() as i32), signal);
        }
        let _ = self.daemon.wait();
    }
}

//! `hidractl elect` on all three nodes, watched from outside.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use hidra::NodeId;
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::{libc, unistd};

use crate::programs::Running;
use crate::{eventually, until, Cluster};

/// A copy holds its node's FIFO open for as long as it lives.
const COPY: &str = r#"
    exec 3>"alive.$HIDRA_NODE"
    echo "$HIDRA_NODE $HIDRA_TOKEN" >>reigns
    exec sleep 600
"#;

/// One run of the elected command.
#[derive(Clone, Copy, Debug)]
pub struct Reign {
    /// Where it runs.
    pub node: NodeId,
    /// Its fencing token.
    pub token: u64,
}

/// Three contenders, of which node 1's is the oldest and node 3's the youngest.
pub struct Election {
    contenders: Vec<Running>,
    fifos: Vec<File>,
    log: PathBuf,
    seen: Vec<Reign>,
}

impl Election {
    /// Returns once all three are in line.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let log = cluster.file("reigns");
        fs::write(&log, "")?;
        let mut election = Self { contenders: vec![], fifos: vec![], log, seen: vec![] };
        for id in 1..=3 {
            let fifo = cluster.file(format!("alive.{id}"));
            unistd::mkfifo(&fifo, Mode::S_IRWXU)?;
            let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(fifo)?;
            election.fifos.push(reader);

            let mut command = cluster.hidractl(id)?;
            command.args([
                "elect",
                "job",
                "--check-in=5s",
                "--stop-time=2s",
                "--",
                "sh",
                "-ec",
                COPY,
            ]);
            election.contenders.push(Running::start(command.current_dir(cluster.file("")))?);
            let node = cluster.node(id)?;
            until("a contender to join", || Ok(node.group_members()?.len() == id as usize))?;
        }
        Ok(election)
    }

    /// Sends a signal to a node's `hidractl`.
    pub fn signal(&self, id: NodeId, signal: Signal) -> Result<()> {
        self.contenders[id as usize - 1].signal(signal)
    }

    /// Waits for the next copy to start. It must be the only one, with the highest token so far.
    pub fn next_reign(&mut self) -> Result<Reign> {
        let line = eventually("a copy to start", || {
            let log = fs::read_to_string(&self.log)?;
            let line = log.split_inclusive('\n').nth(self.seen.len());
            Ok(line.and_then(|line| line.strip_suffix('\n')).map(String::from))
        })?;
        let (node, token) = line.split_once(' ').context("a line has two words")?;
        let reign = Reign { node: node.parse()?, token: token.parse()? };
        for (id, mut fifo) in (1..).zip(&self.fifos) {
            let has_writer = !matches!(fifo.read(&mut [0]), Ok(0));
            ensure!(
                has_writer == (id == reign.node),
                "{reign:?}, and node {id} runs: {has_writer}"
            );
        }
        ensure!(
            self.seen.iter().all(|it| it.token < reign.token),
            "{reign:?} after {:?}",
            self.seen
        );
        self.seen.push(reign);
        Ok(reign)
    }
}

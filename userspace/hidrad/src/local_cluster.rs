//! `hidrad --local N`: a whole cluster on loopback. Each node is a `hidrad` process of its own, so
//! that it can be killed or stopped like a real one.

use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{ensure, Result};
use hidra::NodeId;
use nix::sys::signal::{kill, Signal};
use nix::unistd::Pid;

use crate::{sys, Sandbox};

/// Runs a cluster until a signal asks it to stop. Each node is this same program, with `--socket`.
pub fn run(size: u32) -> Result<()> {
    let stop = sys::block_stop_signals()?;
    let sandbox = Sandbox::create(size, None)?;
    let start = |id| Member::start(sandbox.socket(id), id);
    let members = (1..=size).map(start).collect::<Result<Vec<_>>>()?;
    (1..=size).try_for_each(|id| sandbox.up(id))?;
    sandbox.await_view((1..=size).collect())?;

    let lines: Vec<_> = members.iter().map(Member::shell_line).collect();
    let _ = writeln!(io::stdout(), "{}", lines.join("\n"));
    note!("the cluster is up; paste one of these lines into another shell, and run `hidractl`");
    note!("Ctrl-C ends it, and removes {}", sandbox.path().display());
    Ok(stop.wait().map(drop)?)
}

/// One node's daemon. Dropping it ends that.
struct Member {
    id: NodeId,
    socket: PathBuf,
    daemon: Child,
}

impl Member {
    /// Returns once the daemon listens.
    fn start(socket: PathBuf, id: NodeId) -> Result<Self> {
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

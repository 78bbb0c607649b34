//! `hidra-kv` on a cluster: its servers, its commands and its files.

use std::fs::{self, Metadata};
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{ensure, Context, Result};
use hidra::{Backend, NodeId};
use hidra_orb::Replicas;
use nix::sys::signal::Signal;

use crate::{eventually, until, Cluster, Running, PATIENCE};

/// One `hidra-kv serve`. Dropping it kills it.
pub struct KvServer {
    process: Running,
    output: Arc<Mutex<String>>,
}

impl KvServer {
    /// The command that [`Self::start`] runs. Only a test's faults get it fenced.
    pub fn command(cluster: &Cluster, id: NodeId, flags: &str) -> Result<Command> {
        let mut command = cluster.program(id, "hidra-kv")?;
        command.args(["serve", "--check-in", "90s"]).args(flags.split_whitespace());
        Ok(command)
    }

    /// Starts it, and does not wait.
    pub fn start(cluster: &Cluster, id: NodeId, flags: &str) -> Result<Self> {
        Self::spawn(&mut Self::command(cluster, id, flags)?)
    }

    /// The same, for any command.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let mut process = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let ((stdout, stderr), output) = (process.take_output()?, Arc::default());
        collect(stdout, Arc::clone(&output));
        collect(stderr, Arc::clone(&output));
        Ok(Self { process, output })
    }

    /// A new store with these flags, once it has a replica on each of nodes 1, 2 and 3.
    pub fn three(cluster: &Cluster, flags: &str) -> Result<[Self; 3]> {
        let first = Self::start(cluster, 1, &format!("--create {flags}"))?.serving()?;
        let [second, third] = [2, 3].map(|id| Self::start(cluster, id, ""));
        Ok([first, second?.serving()?, third?.serving()?])
    }

    /// Waits until it says that it serves.
    pub fn serving(mut self) -> Result<Self> {
        let outcome = until("hidra-kv to serve", || {
            ensure!(self.process.exit_status()?.is_none(), "hidra-kv has ended");
            Ok(self.output().lines().any(|line| line == "serving kv"))
        });
        outcome.with_context(|| self.output()).map(|()| self)
    }

    /// Waits until it has written this, on stdout or stderr.
    pub fn await_phrase(&self, phrase: &str) -> Result<()> {
        until(&format!("hidra-kv to say {phrase:?}"), || Ok(self.output().contains(phrase)))
            .with_context(|| self.output())
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    /// Sends it a signal, on which it must exit with 0.
    pub fn stop(mut self, signal: Signal) -> Result<()> {
        self.process.signal(signal)?;
        let status = eventually("hidra-kv to exit", || self.process.exit_status())?;
        ensure!(status.success(), "hidra-kv ended with {status}: {}", self.output());
        Ok(())
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// All that it has written so far.
    pub fn output(&self) -> String {
        self.output.lock().expect("no reader panics").clone()
    }
}

fn collect(pipe: impl Read + Send + 'static, output: Arc<Mutex<String>>) {
    let lines = BufReader::new(pipe).lines().map_while(Result::ok);
    let note =
        move |line: String| output.lock().expect("no reader panics").push_str(&(line + "\n"));
    thread::spawn(move || lines.for_each(note));
}

impl Cluster {
    /// Runs `hidra-kv` on a node, which must exit with this status. Returns what it wrote, trimmed.
    pub fn kv_exits(&self, id: NodeId, line: &str, expected: i32) -> Result<String> {
        let mut command = self.program(id, "hidra-kv")?;
        let output = command.args(["--timeout", "90s"]).args(line.split(' ')).output()?;
        let (status, text) = (output.status, [output.stdout, output.stderr].concat());
        let text = String::from_utf8(text)?.trim().to_owned();
        ensure!(
            status.code() == Some(expected),
            "`{line}` on node {id} ended with {status}: {text}"
        );
        Ok(text)
    }

    /// The same, with the status 0.
    pub fn kv(&self, id: NodeId, line: &str) -> Result<String> {
        self.kv_exits(id, line, 0)
    }

    /// Waits until a node sees an object's replicas like this.
    pub fn await_replicas(
        &self,
        id: NodeId,
        name: &str,
        is_so: impl Fn(&Replicas) -> bool,
    ) -> Result<Replicas> {
        let (orb, mut last) = (self.orb(id)?, None);
        let found = eventually(&format!("the replicas of {name} to be as expected"), || {
            let binding = orb.bindings(PATIENCE)?.into_iter().find(|it| it.name == name);
            last = binding.and_then(|it| it.replication);
            Ok(last.clone().filter(&is_so))
        });
        found.with_context(|| format!("{last:#?}"))
    }

    /// Takes a node away as abruptly as its backend allows.
    pub fn crash(&self, id: NodeId) -> Result<()> {
        if self.backend() == Backend::Module {
            return Ok(self.down(id)?);
        }
        self.signal_daemon(id, Signal::SIGKILL)?;
        until("hidrad to die", || Ok(self.node(id).is_err()))
    }

    /// Undoes [`Self::crash`].
    pub fn reboot(&mut self, id: NodeId) -> Result<()> {
        match self.backend() {
            Backend::Module => Ok(self.up(id)?),
            _ => self.replace_daemon(id),
        }
    }
}

/// All files and folders below a folder, in order. A running replica may delete some meanwhile.
pub fn files_below(folder: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut found = Vec::new();
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(found),
        entries => entries?,
    };
    for entry in entries {
        let path = entry?.path();
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Ok(it) if it.is_dir() => {
                found.extend(files_below(&path)?.into_iter().chain([(path, it)]))
            }
            metadata => found.push((path, metadata?)),
        }
    }
    found.sort_by(|first, second| first.0.cmp(&second.0));
    Ok(found)
}

/// The newest `log` or `snapshot` of the only object in a data folder.
pub fn newest_file(folder: &Path, extension: &str) -> Result<Option<PathBuf>> {
    let is_wanted = |path: &PathBuf| {
        path.extension().is_some_and(|it| it == extension)
            && path.parent().is_some_and(|it| it.ends_with("current"))
    };
    Ok(files_below(folder)?.into_iter().map(|(path, _)| path).rfind(is_wanted))
}

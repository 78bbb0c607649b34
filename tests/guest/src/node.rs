//! One node, through the commands that its operator would type.

use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra_lab::{Link, Output, Process};
use serde::de::DeserializeOwned;

use crate::{eventually, program, Cluster, Event, Path, Status, ViewChange, PATIENCE};

/// A place where a node can run: a guest, or a network namespace in one. Its NIC is `eth0`.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(crate) cluster: &'a Cluster,
    /// The node's id.
    pub id: usize,
}

impl Node<'_> {
    /// Starts a script under `sh -e`. A script that ends in `exec` shares its pid with the command.
    pub fn spawn(&self, script: &str) -> Result<Process> {
        self.launch(&["sh", "-ec", script])
    }

    /// Runs a script to its end, whatever its status.
    pub fn run(&self, script: &str) -> Result<Output> {
        Ok(self.spawn(script)?.wait(PATIENCE)?)
    }

    /// Runs a script that must succeed, and returns its output.
    pub fn sh(&self, script: &str) -> Result<String> {
        Ok(self.run(script)?.success()?)
    }

    /// Runs a script that must exit with 1, and say all of `phrases` on standard error.
    pub fn refuses(&self, script: &str, phrases: &[&str]) -> Result<()> {
        let output = self.run(script)?;
        let is_explained = phrases.iter().all(|phrase| output.stderr.contains(phrase));
        ensure!(output.status == 1 && is_explained, "expected {phrases:?} from {output:#?}");
        Ok(())
    }

    /// Compiles `programs/NAME.c`, and puts it on the guest's `PATH` as `NAME`.
    pub fn install(&self, name: &str) -> Result<()> {
        let (guest, path) = (self.guest(), format!("/tmp/{name}"));
        Ok(self.cluster.lab().put(guest, &program::compile(name)?, &path, 0o755)?)
    }

    /// The guest that it runs in.
    pub fn guest(&self) -> usize {
        self.cluster.namespaces.as_ref().map_or(self.id, |_| 1)
    }

    /// The name of its network namespace, unless it has a guest to itself.
    pub fn namespace(&self) -> Option<String> {
        self.cluster.namespaces.as_ref().map(|prefix| format!("{prefix}-{}", self.id))
    }

    /// The path of its state file.
    pub fn state_file(&self) -> String {
        format!("/var/lib/hidra/{}.state", self.namespace().unwrap_or("node".into()))
    }

    /// The command that brings it up.
    pub fn up_command(&self) -> String {
        format!("hidractl up --config {} --state {}", self.cluster.config_file(), self.state_file())
    }

    /// Brings it up.
    pub fn up(&self) -> Result<()> {
        self.sh(&self.up_command()).map(drop)
    }

    /// Takes it down.
    pub fn down(&self) -> Result<()> {
        self.sh("hidractl down").map(drop)
    }

    /// Its status, which has to be consistent with all that the cluster reported before.
    pub fn status(&self) -> Result<Status> {
        let status = self.json("status")?;
        self.cluster.checker.lock().unwrap().record_status(&status)?;
        Ok(status)
    }

    /// Waits for a status that `accept` likes.
    pub fn await_status(&self, what: &str, accept: impl Fn(&Status) -> bool) -> Result<Status> {
        eventually(
            &format!("node {}: {what}", self.id),
            || Ok(Some(self.status()?).filter(&accept)),
        )
    }

    /// The events that it remembers, which have to be consistent likewise.
    pub fn history(&self) -> Result<Vec<Event>> {
        let history: Vec<Event> = self.json("history")?;
        self.cluster.checker.lock().unwrap().record_history(&history)?;
        Ok(history)
    }

    /// The first view after `since` that `leaver` left, as this node remembers it.
    pub fn departure_of(&self, leaver: usize, since: u32) -> Result<ViewChange> {
        let departure = self.history()?.into_iter().find_map(|event| match event {
            Event::View(it) if it.view > since && it.left.contains(&leaver) => Some(it),
            _ => None,
        });
        departure.with_context(|| format!("node {} never saw node {leaver} leave", self.id))
    }

    /// What `hidractl links` lists.
    pub fn paths(&self) -> Result<Vec<Path>> {
        self.json("links")
    }

    /// Waits until `accept` likes its path to node `to` on a link.
    pub fn await_path(
        &self,
        to: usize,
        link: Link,
        what: &str,
        accept: impl Fn(&Path) -> bool,
    ) -> Result<Path> {
        let is_awaited = |it: &Path| (it.node, it.link) == (to, link.number()) && accept(it);
        let what = format!("link {} from node {} to {to}: {what}", link.number(), self.id);
        eventually(&what, || Ok(self.paths()?.into_iter().find(is_awaited)))
    }

    /// The longest that one of its heartbeats came after its time.
    pub fn worst_lateness(&self) -> Result<Duration> {
        self.counter("/worst_lateness_ns").map(Duration::from_nanos)
    }

    /// One number of `hidractl stats`, named by a JSON pointer such as `/sent/ping`.
    pub fn counter(&self, pointer: &str) -> Result<u64> {
        let counters: serde_json::Value = self.json("stats")?;
        let value = counters.pointer(pointer).and_then(serde_json::Value::as_u64);
        value.with_context(|| format!("no {pointer} in {counters}"))
    }

    /// Waits until a counter has grown by `amount`.
    pub fn await_growth(&self, pointer: &str, amount: u64) -> Result<()> {
        let target = self.counter(pointer)? + amount;
        let what = format!("{pointer} to reach {target} on node {}", self.id);
        eventually(&what, || Ok((self.counter(pointer)? >= target).then_some(())))
    }

    fn launch(&self, argv: &[&str]) -> Result<Process> {
        let option = self.namespace().map(|name| format!("-n/run/netns/{name}"));
        let nsenter = option.iter().flat_map(|option| ["nsenter", option]);
        let argv = Vec::from_iter(nsenter.chain(argv.iter().copied()));
        Ok(self.cluster.lab().spawn(self.guest(), &argv)?)
    }

    /// Waits ask this over and over, and a shell would double what it costs the guest.
    fn json<T: DeserializeOwned>(&self, command: &str) -> Result<T> {
        let text = self.launch(&["hidractl", command, "--json"])?.wait(PATIENCE)?.success()?;
        serde_json::from_str(&text).with_context(|| format!("`hidractl {command}` printed {text}"))
    }
}

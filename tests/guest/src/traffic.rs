//! Running `hidra-traffic`, and reading its reports.

use anyhow::{ensure, Result};
use hidra_lab::{Process, Signal};
use serde::Deserialize;

use crate::{eventually, Node, PATIENCE};

/// Where a port is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[allow(missing_docs, reason = "include/hidra.h describes the fields")]
pub struct Address {
    pub node: usize,
    pub joined: u32,
    pub port: u32,
}

/// What a node accepted of one stream.
#[derive(Clone, Debug, Deserialize)]
pub struct Sent {
    /// The stream's port.
    pub from: Address,
    /// The node that it went to.
    pub to: usize,
    /// How many messages.
    pub messages: u64,
    /// Their total size.
    pub bytes: u64,
    /// Whether it ended because an end was gone.
    pub cut: bool,
}

/// What has arrived of one stream, all of it verified.
#[derive(Clone, Debug, Deserialize)]
pub struct Arrived {
    /// The stream's port.
    pub from: Address,
    /// How many messages.
    pub messages: u64,
    /// Their total size.
    pub bytes: u64,
    /// Why that port is gone, if it is.
    pub gone: Option<String>,
}

/// A running `hidra-traffic send`.
pub struct Sender(Process);

/// A running `hidra-traffic receive`. Once it has seen a wrong message, every call fails.
pub struct Receiver {
    process: Process,
    node: usize,
}

impl Node<'_> {
    /// Starts one stream to each of `nodes`.
    pub fn send(&self, nodes: &[usize], options: &str) -> Result<Sender> {
        let nodes = Vec::from_iter(nodes.iter().map(usize::to_string)).join(" ");
        self.spawn(&format!("exec hidra-traffic send {options} {nodes}")).map(Sender)
    }

    /// Starts a receiver, and waits until its port is open.
    pub fn receive(&self, options: &str) -> Result<Receiver> {
        let mut process = self.spawn(&format!("exec hidra-traffic receive {options}"))?;
        process.next_line(PATIENCE)?;
        Ok(Receiver { process, node: self.id })
    }
}

impl Sender {
    /// Asks streams without a `--count` to stop.
    pub fn stop(&mut self) {
        self.0.stdin = None;
    }

    /// Waits for streams with a `--count`, stops those without, and returns all that there were.
    pub fn finish(self) -> Result<Vec<Sent>> {
        let output = self.0.wait(PATIENCE)?.success()?;
        Ok(output.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }
}

impl Receiver {
    /// Every stream that it has seen.
    pub fn streams(&mut self) -> Result<Vec<Arrived>> {
        // If it has ended, its complaint says more than the broken pipe.
        let _ = self.process.write_line("");
        Ok(serde_json::from_str(&self.process.next_line(PATIENCE)?.text)?)
    }

    /// Waits for a stream that `accept` likes.
    pub fn await_stream(
        &mut self,
        what: &str,
        accept: impl Fn(&Arrived) -> bool,
    ) -> Result<Arrived> {
        let what = format!("{what} on node {}", self.node);
        eventually(&what, || Ok(self.streams()?.into_iter().find(&accept)))
    }

    /// How many messages have come from a node.
    pub fn messages_from(&mut self, node: usize) -> Result<u64> {
        Ok(self.streams()?.iter().filter(|it| it.from.node == node).map(|it| it.messages).sum())
    }

    /// Waits until `total` messages have come from a node.
    pub fn await_total(&mut self, from: usize, total: u64) -> Result<()> {
        let what = format!("{total} messages from node {from} on node {}", self.node);
        eventually(&what, || Ok((self.messages_from(from)? >= total).then_some(())))
    }

    /// Waits until the streams that were sent here and not cut are whole. Returns how many.
    pub fn await_whole(&mut self, sent: &[Sent]) -> Result<usize> {
        let due = Vec::from_iter(sent.iter().filter(|it| it.to == self.node && !it.cut));
        for sent in &due {
            let is_whole = |it: &Arrived| it.from == sent.from && it.messages >= sent.messages;
            let arrived = self.await_stream(&format!("all of {sent:?}"), is_whole)?;
            let is_exact = (arrived.messages, arrived.bytes) == (sent.messages, sent.bytes);
            ensure!(is_exact, "{sent:?}, but {arrived:?}");
        }
        Ok(due.len())
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Stops it, and fails unless all that it saw was sound.
    pub fn finish(self) -> Result<()> {
        self.process.wait(PATIENCE)?.success()?;
        Ok(())
    }
}

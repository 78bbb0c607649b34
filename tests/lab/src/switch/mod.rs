//! An Ethernet switch that loses, repeats, delays and records frames on request.

mod fabric;
mod pcap;
mod port;
mod rule;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use crate::error::cannot;
use crate::{Error, Link, Result};
use fabric::Fabric;
pub use pcap::read_capture;
use pcap::Capture;
use port::Port;
pub use rule::Rule;

/// What a frame on the switch has beyond the bytes that an MTU counts.
pub const ETHERNET_HEADER_BYTES: usize = 14;

/// Frames in one direction between two guests. A broadcast counts towards each receiver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Frames that entered the switch.
    pub sent: u64,
    /// Their total size.
    pub sent_bytes: u64,
    /// Those that a rule dropped.
    pub dropped: u64,
    /// Copies queued for the receiver.
    pub delivered: u64,
    /// Copies lost because the receiver was stopped or a queue was full.
    pub undeliverable: u64,
}

/// One of the lab's networks. A slow, paused or dead guest never holds it up.
pub struct Switch {
    nodes: usize,
    fabric: Arc<Mutex<Fabric>>,
    waker: UnixStream,
}

impl Switch {
    pub(crate) fn new(link: Link, nodes: usize, seed: u64) -> Result<Self> {
        let (waker, wakeups) = UnixStream::pair().map_err(cannot("start the switch"))?;
        let fabric = Arc::new(Mutex::new(Fabric::new(link, nodes, seed)));
        let shared = Arc::clone(&fabric);
        thread::spawn(move || fabric::run(&shared, wakeups));
        Ok(Self { nodes, fabric, waker })
    }

    /// A new connection for a guest, in place of any earlier one.
    pub(crate) fn plug(&self, node: usize) -> Result<UnixStream> {
        let connect = || -> io::Result<_> {
            let (switch_end, guest_end) = UnixStream::pair()?;
            self.fabric().ports.insert(node, Port::new(switch_end)?);
            (&self.waker).write_all(&[0])?;
            Ok(guest_end)
        };
        connect().map_err(cannot(format!("connect guest {node} to the switch")))
    }

    /// Applies a rule to frames from one guest to another, and not to those coming back.
    ///
    /// Rules add up, except that one replaces another of the same kind with the same filters.
    pub fn add_rule(&self, from: usize, to: usize, rule: Rule) -> Result<()> {
        self.add_to_links(&[(from, to)], rule)
    }

    /// Applies a rule to both directions between all guests.
    pub fn add_rule_everywhere(&self, rule: Rule) -> Result<()> {
        self.add_to_links(&self.links().collect::<Vec<_>>(), rule)
    }

    /// Drops all frames from one guest to another.
    pub fn cut(&self, from: usize, to: usize) -> Result<()> {
        self.add_rule(from, to, Rule::cut())
    }

    /// Cuts, at one instant, all links between guests that share no group.
    pub fn partition(&self, groups: &[&[usize]]) -> Result<()> {
        groups.concat().into_iter().try_for_each(|node| self.check(node))?;
        let apart =
            |(from, to): &_| !groups.iter().any(|group| group.contains(from) && group.contains(to));
        self.add_to_links(&self.links().filter(apart).collect::<Vec<_>>(), Rule::cut())
    }

    /// Removes every rule. Frames that are being delayed still arrive.
    pub fn heal(&self) {
        self.fabric().paths.values_mut().for_each(|path| path.rules.clear());
    }

    /// What has passed from one guest to another since the lab began.
    pub fn counters(&self, from: usize, to: usize) -> Result<Counters> {
        self.check_link(from, to)?;
        Ok(self.fabric().path(from, to).counters)
    }

    /// Every direction between two guests, as `(from, to)`.
    pub fn links(&self) -> impl Iterator<Item = (usize, usize)> {
        let nodes = self.nodes;
        (1..=nodes)
            .flat_map(move |from| (1..=nodes).map(move |to| (from, to)))
            .filter(|(from, to)| from != to)
    }

    /// Records each frame in a pcap file as it enters the switch. Ends any earlier capture.
    pub fn capture(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.stop_capture()?;
        let capture = Capture::create(path).map_err(cannot(format!("write {}", path.display())))?;
        self.fabric().capture = Some(capture);
        Ok(())
    }

    /// Ends the capture, and fails if part of it could not be written.
    pub fn stop_capture(&self) -> Result<()> {
        let capture = self.fabric().capture.take();
        capture.map_or(Ok(()), Capture::finish).map_err(cannot("write the capture"))
    }

    /// Hands a guest a frame once more, past the rules and the capture.
    pub fn replay(&self, from: usize, to: usize, frame: &[u8]) -> Result<()> {
        self.check_link(from, to)?;
        self.fabric().deliver(from, to, frame);
        (&self.waker).write_all(&[0]).map_err(cannot("wake the switch"))
    }

    fn add_to_links(&self, links: &[(usize, usize)], rule: Rule) -> Result<()> {
        rule.validate()?;
        links.iter().try_for_each(|&(from, to)| self.check_link(from, to))?;
        let mut fabric = self.fabric();
        for &(from, to) in links {
            let rules = &mut fabric.path(from, to).rules;
            rules.retain(|old| !rule.replaces(old));
            rules.push(rule);
        }
        Ok(())
    }

    fn check_link(&self, from: usize, to: usize) -> Result<()> {
        if from == to {
            return Err(Error::Invalid(format!(
                "guest {from} has no link to itself; name two guests"
            )));
        }
        self.check(from).and(self.check(to))
    }

    fn check(&self, node: usize) -> Result<()> {
        if !(1..=self.nodes).contains(&node) {
            return Err(Error::NoSuchNode { node, nodes: self.nodes });
        }
        Ok(())
    }

    fn fabric(&self) -> MutexGuard<'_, Fabric> {
        self.fabric.lock().unwrap()
    }
}

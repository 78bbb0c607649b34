//! Moving frames between the ports.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{ppoll, PollFd, PollFlags};

use super::{pcap::Capture, port::Port, rule, Counters, Rule, ETHERNET_HEADER_BYTES};
use crate::Link;

const DELAYED_BYTES: usize = 64 << 20;

/// One direction between two guests.
#[derive(Default)]
pub(super) struct Path {
    pub rules: Vec<Rule>,
    pub counters: Counters,
}

struct Delayed {
    from: usize,
    to: usize,
    frame: Vec<u8>,
}

pub(super) struct Fabric {
    pub ports: BTreeMap<usize, Port>,
    pub paths: HashMap<(usize, usize), Path>,
    pub capture: Option<Capture>,
    link: Link,
    nodes: usize,
    random: fastrand::Rng,
    /// Keyed by when each is due, and then by arrival.
    delayed: BTreeMap<(Instant, u64), Delayed>,
    delayed_bytes: usize,
    arrivals: u64,
}

impl Fabric {
    pub fn new(link: Link, nodes: usize, seed: u64) -> Self {
        Self {
            ports: BTreeMap::new(),
            paths: HashMap::new(),
            capture: None,
            link,
            nodes,
            random: fastrand::Rng::with_seed(seed),
            delayed: BTreeMap::new(),
            delayed_bytes: 0,
            arrivals: 0,
        }
    }

    pub fn path(&mut self, from: usize, to: usize) -> &mut Path {
        self.paths.entry((from, to)).or_default()
    }

    fn receive(&mut self, from: usize, scratch: &mut [u8]) {
        match self.ports.get_mut(&from).map(|port| port.receive(scratch)) {
            Some(Ok(frames)) => frames.iter().for_each(|frame| self.forward(from, frame)),
            _ => _ = self.ports.remove(&from),
        }
    }

    fn forward(&mut self, from: usize, frame: &[u8]) {
        if frame.len() < ETHERNET_HEADER_BYTES {
            return;
        }
        if let Some(capture) = &mut self.capture {
            capture.record(frame);
        }
        // Unknown addresses are flooded, since a guest may bridge namespaces to its NIC.
        let (everyone, node) = (1..=self.nodes, usize::from(frame[5]));
        let is_known = frame[..5] == self.link.mac_prefix() && everyone.contains(&node);
        let receivers = if is_known { node..=node } else { everyone };
        for to in receivers.filter(|&to| to != from) {
            self.send(from, to, frame);
        }
    }

    fn send(&mut self, from: usize, to: usize, frame: &[u8]) {
        let path = self.paths.entry((from, to)).or_default();
        let copies = rule::fate(&path.rules, frame, &mut self.random);
        path.counters.sent += 1;
        path.counters.sent_bytes += frame.len() as u64;
        path.counters.dropped += u64::from(copies.is_empty());
        for delay in copies {
            if delay.is_zero() {
                self.deliver(from, to, frame);
            } else if self.delayed_bytes + frame.len() > DELAYED_BYTES {
                self.path(from, to).counters.undeliverable += 1;
            } else {
                self.arrivals += 1;
                self.delayed_bytes += frame.len();
                let delayed = Delayed { from, to, frame: frame.to_vec() };
                self.delayed.insert((Instant::now() + delay, self.arrivals), delayed);
            }
        }
    }

    pub fn deliver(&mut self, from: usize, to: usize, frame: &[u8]) {
        if self.ports.get_mut(&to).is_some_and(|port| port.enqueue(frame)) {
            self.path(from, to).counters.delivered += 1;
        } else {
            self.path(from, to).counters.undeliverable += 1;
        }
    }

    /// Delivers the delayed frames that are due, and says when the next one is.
    fn release_due(&mut self) -> Option<Instant> {
        loop {
            let first = self.delayed.first_entry()?;
            if first.key().0 > Instant::now() {
                return Some(first.key().0);
            }
            let Delayed { from, to, frame } = first.remove();
            self.delayed_bytes -= frame.len();
            self.deliver(from, to, &frame);
        }
    }
}

/// The switch's thread. A byte on `waker` announces a new port or frame, and its end stops the thread.
pub(super) fn run(shared: &Mutex<Fabric>, mut waker: UnixStream) {
    let mut scratch = vec![0; 256 << 10];
    let mut readable = Vec::new();
    loop {
        let mut fabric = shared.lock().unwrap();
        readable.drain(..).for_each(|node| fabric.receive(node, &mut scratch));
        let next_due = fabric.release_due();
        let mut watched = Vec::new();
        for (&node, port) in &mut fabric.ports {
            port.flush();
            let mut interest = PollFlags::POLLIN;
            interest.set(PollFlags::POLLOUT, port.has_backlog());
            watched.push((node, Arc::clone(&port.socket), interest));
        }
        drop(fabric);

        let mut polled = vec![PollFd::new(waker.as_fd(), PollFlags::POLLIN)];
        polled.extend(
            watched.iter().map(|(_, socket, interest)| PollFd::new(socket.as_fd(), *interest)),
        );
        let timeout = next_due.map(|due| due.saturating_duration_since(Instant::now()).into());
        match ppoll(&mut polled, timeout, None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => panic!("the switch cannot poll its ports: {error}"),
        }
        let is_ready = |polled: &PollFd| polled.any() != Some(false);
        let ready = watched.iter().zip(&polled[1..]).filter(|(_, polled)| is_ready(polled));
        readable.extend(ready.map(|((node, ..), _)| *node));
        if is_ready(&polled[0]) && matches!(waker.read(&mut scratch), Ok(0)) {
            return;
        }
    }
}

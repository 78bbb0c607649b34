//! The transport's lock and thread.
//!
//! Whoever holds the lock sends what is due, so a message leaves in its sender's own request. The
//! thread does the rest: timers, and the frames that arrive.

use std::sync::Arc;

use hidra_core::link::Link;
use hidra_core::time::Instant;
use hidra_core::transport::{Exchange, PortState};
use hidra_uapi::{MAX_LINKS, MAX_MTU};
use nix::Result;

use super::sockets::Sockets;
use super::{refused, Beacon, LocalNode};
use crate::sys::{self, lock, SharedPage};

/// The most frames taken in from a link before they are acknowledged and the lock is let go.
const BATCH_FRAMES: usize = 32;

/// The way from the transport to a port's owner.
pub struct PortLine {
    pub beacon: Arc<Beacon>,
    pub page: SharedPage<1>,
}

impl PortLine {
    pub fn report(&self, state: PortState) {
        self.page.publish([sys::clocks().boot_time(state.valid_until)]);
        self.beacon.show(state.readable, state.writable);
    }
}

/// What the transport's lock guards.
pub struct DataPath {
    pub exchange: Exchange<Arc<PortLine>>,
    sockets: Option<Arc<Sockets>>,
    buffer: Vec<u8>,
    /// When the thread wakes by itself.
    alarm: Instant,
    node_is_up: bool,
}

impl DataPath {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            exchange: Exchange::new().map_err(refused)?,
            sockets: None,
            buffer: vec![0; MAX_MTU as usize],
            alarm: Instant::NEVER,
            node_is_up: false,
        })
    }

    /// Wakes the ports that have news, and sends what is due. Returns how many sends failed.
    fn flush(&mut self) -> u64 {
        let mut failures = 0;
        self.spread_news();
        while let Some(transmit) = self.exchange.poll_transmit(sys::now(), &mut self.buffer) {
            // A refused frame counts as lost, and is repeated.
            failures += self.sockets.as_ref().map_or(1, |it| it.send(transmit, &self.buffer));
        }
        self.spread_news();
        failures
    }

    fn spread_news(&mut self) {
        while let Some((line, state)) = self.exchange.poll_news() {
            line.report(state);
        }
    }
}

impl LocalNode {
    /// Runs `action` on a transport that is up to date, and then acts on what it leaves to do.
    pub fn transport<T>(&self, action: impl FnOnce(&mut DataPath, Instant) -> T) -> T {
        let mut path = lock(&self.data_path);
        let outcome = self.turn(&mut path, action);
        let deadline = path.exchange.deadline(sys::now());
        if deadline < path.alarm {
            path.alarm = deadline;
            self.data_due.ring();
        }
        outcome
    }

    /// The life of the thread.
    pub(super) fn carry_data(&self, sockets: &Arc<Sockets>) {
        lock(&self.data_path).sockets = Some(sockets.clone());
        let mut buffers = vec![[0; MAX_MTU as usize]; MAX_LINKS * BATCH_FRAMES];
        loop {
            // Read without the lock, which gives clients their turn during a flood.
            let mut frames = Vec::new();
            for (link, batch) in Link::BOTH.into_iter().zip(buffers.chunks_mut(BATCH_FRAMES)) {
                let received = batch.iter_mut().map_while(|it| sockets.receive(link, it));
                frames.extend(received.map(|frame| (link, frame)));
            }
            let mut path = lock(&self.data_path);
            self.turn(&mut path, |path, now| {
                for (link, frame) in frames {
                    path.exchange.handle_frame(now, link, frame);
                }
            });
            if !path.node_is_up {
                path.sockets = None;
                return;
            }
            let alarm = path.exchange.deadline(sys::now());
            path.alarm = alarm;
            drop(path);
            self.data_due.wait(sockets.inlets(), alarm);
        }
    }

    fn turn<T>(&self, path: &mut DataPath, action: impl FnOnce(&mut DataPath, Instant) -> T) -> T {
        let now = self.inspect(|membership, now| {
            path.exchange.observe(membership);
            path.node_is_up = membership.is_up();
            now
        });
        path.exchange.handle_timeout(now);
        let outcome = action(path, now);
        let failures = path.flush();
        if failures > 0 {
            self.inspect(|membership, _| membership.handle_send_failures(failures));
        }
        outcome
    }
}

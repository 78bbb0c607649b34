//! Drives the daemon's core with the lease, and with what the connector brings.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use hidra::{Address, BootTime, Delivery, Link, Node};
use hidra_corosync_core::{Daemon, Emit, Peer};

use crate::connector::{Connector, Input};

pub struct Cluster {
    connector: Arc<Connector>,
    /// There is none while the daemon is alone.
    port: Option<(Arc<Node>, Address)>,
}

fn peer_of(Address { node, joined, port }: Address) -> Peer {
    Peer { node, joined, port }
}

impl Cluster {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, port: None }
    }

    /// It is readable when [`Self::receive`] is due.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.connector.for_loop.as_fd()
    }

    pub fn links(&self) -> Vec<Link> {
        self.connector.exchange.lock().links.clone()
    }

    /// Hands the daemon all that has happened, and says by when it is due again.
    pub fn receive(&mut self, daemon: &mut Daemon, emit: &mut impl Emit) -> Option<BootTime> {
        for input in self.connector.take_inputs() {
            self.check_lease(daemon, emit);
            match input {
                Input::Charter(charter) => daemon.set_charter(charter, emit),
                Input::Joined(node, address) => {
                    daemon.attach(peer_of(address));
                    self.port = Some((node, address));
                }
                Input::Delivered(_) if self.port.is_none() => {}
                Input::Delivered(deliveries) => deliveries.iter().for_each(|it| match it {
                    Delivery::Message { from, bytes } => {
                        daemon.handle_message(peer_of(from), bytes, emit)
                    }
                    Delivery::Joined { address, stamp, .. } => {
                        daemon.handle_change(peer_of(address), stamp, true)
                    }
                    Delivery::Left { address, stamp, .. } => {
                        daemon.handle_change(peer_of(address), stamp, false)
                    }
                    _ => {}
                }),
                Input::Left => self.port = None,
            }
        }
        self.check_lease(daemon, emit)
    }

    pub fn flush(&self, daemon: &mut Daemon, emit: &mut impl Emit) {
        let mut batches = Vec::new();
        daemon.flush(|batch| batches.push(batch.to_vec()), emit);
        if !batches.is_empty() {
            let mut exchange = self.connector.exchange.lock();
            if exchange.port == self.port.as_ref().map(|it| it.1) {
                exchange.batches.append(&mut batches);
            }
            drop(exchange);
            self.connector.wake();
        }
    }

    fn check_lease(&mut self, daemon: &mut Daemon, emit: &mut impl Emit) -> Option<BootTime> {
        let lease = self.port.as_ref().and_then(|(node, port)| {
            Some(node.lease().ok()?.read()).filter(|it| it.joined == Some(port.joined))
        });
        let now = lease.map_or(Duration::ZERO, |it| it.now.since_boot());
        let deadline = daemon.check_lease(now, lease.map(|it| it.member_until.since_boot()), emit);
        if let Some((_, port)) = self.port.take_if(|_| deadline.is_none()) {
            self.connector.exchange.lock().port.take_if(|it| *it == port);
            self.connector.wake();
        }
        deadline.map(|it| BootTime::from_nanos(it.as_nanos() as u64))
    }
}

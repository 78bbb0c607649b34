//! The thread that talks to the node, and keeps the daemon in the broadcast while that is in the cluster.
//!
//! Any call to `hidrad` can hang, and clients must be told that they are cut off even then. So the daemon's loop
//! makes none. Nothing that happens to the node ends the daemon, since its clients must keep their connections.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hidra::{Address, Broadcast, BroadcastOptions, Broadcasts, Error, Link, Node, Status, Wait};
use hidra_corosync_core::{Charter, BROADCAST};
use nix::poll::{ppoll, PollFd, PollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;
use tracing::warn;

/// A daemon that stands still for so long, or for a lease if that is longer, is out of the ring. Corosync's
/// default allows as much.
const PATIENCE: Duration = Duration::from_secs(3);
/// How often it looks whether it can join, and at the links.
const PERIOD: Duration = Duration::from_millis(250);
/// The broadcast is left unread while the loop has so many inputs to take.
const MAX_INPUTS: usize = 4;
const WHILE_FULL: Duration = Duration::from_millis(1);

pub enum Input {
    Charter(Charter),
    Joined(Arc<Node>, Address),
    Delivered(Broadcasts),
    Left,
}

#[derive(Default)]
pub struct Exchange {
    pub inputs: Vec<Input>,
    /// The port that the loop counts on. Any other is to be closed.
    pub port: Option<Address>,
    /// The batches to be sent from that.
    pub batches: Vec<Vec<u8>>,
    pub links: Vec<Link>,
    /// Since when the oldest input waits.
    since: Option<Instant>,
}

/// What the loop and the thread share.
pub struct Connector {
    pub exchange: Mutex<Exchange>,
    /// It is readable while there are inputs.
    pub for_loop: EventFd,
    for_thread: EventFd,
}

pub fn charter_of(status: &Status) -> Charter {
    Charter {
        votes: status.node_votes.clone(),
        witnesses: status.witnesses.iter().filter(|&it| status.member_ids().contains(it)).collect(),
        tie_breaker: status.tie_breaker,
        lease: status.lease,
    }
}

impl Connector {
    pub fn start(id: hidra::NodeId) -> std::io::Result<Arc<Self>> {
        let event = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let this =
            Arc::new(Self { exchange: Mutex::default(), for_loop: event()?, for_thread: event()? });
        let shared = this.clone();
        thread::Builder::new().name("connector".into()).spawn(move || loop {
            // It ends only if `hidrad` does.
            let _ = Node::open().and_then(|node| shared.follow(&Arc::new(node), id));
            thread::sleep(PERIOD);
        })?;
        Ok(this)
    }

    pub fn take_inputs(&self) -> Vec<Input> {
        let mut exchange = self.exchange.lock();
        if exchange.since.take().is_some() {
            let _ = self.for_loop.read();
        }
        std::mem::take(&mut exchange.inputs)
    }

    /// Has the thread look at the exchange.
    pub fn wake(&self) {
        let _ = self.for_thread.write(1);
    }

    fn post(&self, input: Input) {
        let mut exchange = self.exchange.lock();
        if let Input::Joined(_, address) = input {
            (exchange.port, exchange.batches) = (Some(address), Vec::new());
        }
        exchange.inputs.push(input);
        if exchange.since.is_none() {
            exchange.since = Some(Instant::now());
            let _ = self.for_loop.write(1);
        }
    }

    fn follow(&self, node: &Arc<Node>, id: hidra::NodeId) -> hidra::Result<()> {
        node.lease()?;
        let mut told = None;
        loop {
            let status = self.look(node)?;
            let hindrance = match status.down_reason {
                Some(reason) => Some(format!("the node is down: {reason}; see `hidractl status`")),
                None => (!status.quorate)
                    .then(|| "the node is in no view; see `hidractl status`".into()),
            };
            if hindrance != told {
                hindrance.iter().for_each(|it| warn!("{it}"));
                told = hindrance;
            }
            if status.quorate && status.node == id && self.exchange.lock().inputs.is_empty() {
                let patience = PATIENCE.max(status.lease);
                match Broadcast::join_with(
                    BROADCAST,
                    BroadcastOptions::default().patience(patience),
                ) {
                    Ok(broadcast) => {
                        self.post(Input::Charter(charter_of(&status)));
                        self.post(Input::Joined(node.clone(), broadcast.address()));
                        let outcome = self.carry(node, &broadcast, charter_of(&status), patience);
                        self.post(Input::Left);
                        outcome?;
                    }
                    Err(error) => warn!("cannot join the other nodes' daemons yet: {error}"),
                }
            }
            let _ = ppoll(
                &mut [PollFd::new(node.as_fd(), PollFlags::POLLIN)],
                Some(PERIOD.into()),
                None,
            );
        }
    }

    fn look(&self, node: &Node) -> hidra::Result<Status> {
        node.pending_events()?;
        let links = node.links()?;
        self.exchange.lock().links = links;
        node.status()
    }

    /// Returns once the daemon is out of the broadcast, or is to leave it.
    fn carry(
        &self,
        node: &Node,
        broadcast: &Broadcast,
        mut charter: Charter,
        patience: Duration,
    ) -> hidra::Result<()> {
        let (mut unsent, mut looked) = (VecDeque::<Vec<u8>>::new(), Instant::now());
        let mut fds = [node.as_fd(), self.for_thread.as_fd(), broadcast.as_fd()]
            .map(|it| PollFd::new(it, PollFlags::POLLIN));
        let mut is_full = false;
        loop {
            let (watched, limit) = if is_full { (2, WHILE_FULL) } else { (3, PERIOD) };
            let _ = ppoll(&mut fds[..watched], Some(limit.into()), None);
            if fds[0].any() != Some(false) || looked.elapsed() >= PERIOD {
                let status = self.look(node)?;
                if status.quorate && charter != charter_of(&status) {
                    charter = charter_of(&status);
                    self.post(Input::Charter(charter.clone()));
                }
                looked = Instant::now();
            }
            if fds[1].any() != Some(false) {
                let _ = self.for_thread.read();
            }
            let mut exchange = self.exchange.lock();
            // The others would wait for ever for a loop that hangs.
            if exchange.port != Some(broadcast.address())
                || exchange.since.is_some_and(|it| it.elapsed() > patience)
            {
                return Ok(());
            }
            unsent.append(&mut std::mem::take(&mut exchange.batches).into());
            is_full = exchange.inputs.len() >= MAX_INPUTS;
            drop(exchange);
            while unsent.front().is_some_and(|it| broadcast.send(it, Wait::Never).is_ok()) {
                unsent.pop_front();
            }
            match (!is_full).then(|| broadcast.receive(Wait::Never)) {
                Some(Ok(deliveries)) => self.post(Input::Delivered(deliveries)),
                Some(Err(Error::TimedOut)) | None => {}
                Some(Err(_)) => return Ok(()),
            }
        }
    }
}

//! The node, and the threads that take the driver's turns.
//!
//! Locks are taken in this order: `threads`, a mailbox's, `readers` or the transport's, a `Readiness`'s, the
//! membership's. None is held while a client's socket is read or written.

mod addresses;
mod local;
mod mailbox;
mod readers;
mod readiness;
mod sockets;
mod state_file;

use std::fs::File;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use hidra_core::errno::Errno as Refusal;
use hidra_core::membership::RunParams;
use hidra_core::time::Instant;
use hidra_core::wire::{Plane, VERSIONS};
use hidra_driver::{Heartbeat, Next, Nodes, Platform, StateWriter, Waiter};
use hidra_uapi::{self as uapi, Key};
use nix::errno::Errno;

use self::addresses::Addresses;
pub use self::local::LocalNode;
pub use self::mailbox::{Mailbox, PortHandle};
use self::readers::Readers;
pub use self::readiness::Readiness;
use self::sockets::{Network, WeakNetwork};
use self::state_file::PlainFile;
use crate::error::Result;
use crate::sys::{self, lock};

/// A node, its threads and its readers.
pub struct Instance {
    pub node: Arc<LocalNode>,
    pub readers: Readers,
    /// Held throughout `up`, `reconfigure` and `down`.
    threads: Mutex<Threads>,
    /// The daemon is ending, so the node never comes up again.
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Threads {
    /// They end by themselves once the node is down.
    running: Vec<JoinHandle<()>>,
    /// Their sockets, which close when they end.
    network: WeakNetwork,
}

impl Threads {
    fn join(&mut self) {
        self.running.drain(..).for_each(|thread| thread.join().expect("it has not panicked"));
    }
}

impl Instance {
    /// One whose node is down.
    pub fn new() -> Result<Arc<Self>> {
        let node = Arc::new(LocalNode::new()?);
        let (readers, is_closed) = (Readers::new(node.clone()), AtomicBool::new(false));
        let instance = Arc::new(Self { node, readers, threads: Mutex::default(), is_closed });
        let this = instance.clone();
        // It wakes the readers, so that the monitor need not.
        instance.spawn("hidrad-events", move |node| {
            while !this.is_closed.load(Ordering::SeqCst) {
                node.waker(Waiter::Readers).wait(&[], Instant::NEVER);
                this.readers.refresh_all();
            }
        })?;
        Ok(instance)
    }

    /// Answers `Up`.
    pub fn up(&self, up: &uapi::Up, nodes: &Nodes, keys: &[Key], state: File) -> Result {
        let (node, mut threads) = (&*self.node, lock(&self.threads));
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(Errno::ECONNRESET.into());
        }
        node.driver().check_down()?;
        if up.flags & uapi::UP_WATCHDOG != 0 {
            return Err(Errno::EOPNOTSUPP.into());
        }
        // A node that took itself down still has its threads to be joined.
        threads.join();

        let addresses = Addresses::new(up.node, nodes)?;
        let up = &uapi::Up { mtu: addresses.frame_bytes(up.mtu)?, ..*up };
        let session = sys::random()?;
        let params = RunParams { up, nodes: &nodes.entries, keys, session, versions: VERSIONS };
        let (mut writer, mut run) = StateWriter::load(node, PlainFile::new(state)?, &params)?;
        let network = Network::open(&addresses)?;
        node.mailboxes.watch(network.receivers(Plane::Data))?;
        let mut heartbeat = Heartbeat::new(network.clone())?;
        writer.record_start(node, &mut run)?;
        node.driver().start(up, run, |_, _| ());
        threads.network = network.downgrade();

        let (control, data) = (network.clone(), network);
        let started = [
            self.spawn("hidrad-state", move |node| {
                take_turns(node, Waiter::StateWriter, &[], || writer.turn(node));
            }),
            self.spawn("hidrad-data", move |node| {
                node.driver().connect_transport(data);
                node.mailboxes.take_turns(node);
            }),
            self.spawn("hidrad-monitor", move |node| {
                sys::become_real_time();
                let sockets = control.receivers(Plane::Control);
                take_turns(node, Waiter::Monitor, sockets, || heartbeat.turn(node));
            }),
        ];
        let failure = started.iter().find_map(|thread| thread.as_ref().err().copied());
        threads.running.extend(started.into_iter().flatten());
        failure.map_or(Ok(()), Err).inspect_err(|_| self.stop(&mut threads))
    }

    /// Answers `Reconfigure`.
    pub fn reconfigure(
        &self,
        nodes: &Nodes,
        propose: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result {
        let threads = lock(&self.threads);
        let network = threads.network.upgrade().ok_or(Errno::ENETDOWN)?;
        let senders = network.prepare(&Addresses::around(network.ours(), nodes)?.peers)?;
        propose()?;
        network.install(senders);
        Ok(())
    }

    /// Returns once the goodbye is sent, the ports are fenced and the state file closed.
    pub fn down(&self) {
        self.stop(&mut lock(&self.threads));
    }

    /// [`Self::down`], for good.
    pub fn close(&self) {
        let mut threads = lock(&self.threads);
        self.is_closed.store(true, Ordering::SeqCst);
        self.stop(&mut threads);
        self.node.wake(Waiter::Readers);
    }

    /// The machine runs on from a copy of its memory, so the node stops and gives up its vote.
    pub fn handle_revert(&self) {
        self.node.driver().change(|it, now| it.handle_revert(now));
    }

    /// Sends no more frames, not even a goodbye.
    pub fn mute(&self) {
        if let Some(network) = lock(&self.threads).network.upgrade() {
            network.install(Default::default());
        }
    }

    fn stop(&self, threads: &mut Threads) {
        self.node.driver().stop(uapi::DOWN_REQUESTED);
        threads.join();
    }

    fn spawn(
        &self,
        name: &str,
        job: impl FnOnce(&LocalNode) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let node = self.node.clone();
        // To a client, `EAGAIN` would mean a timeout.
        Ok(sys::spawn(name, move || job(&node)).or(Err(Errno::ENOMEM))?)
    }
}

/// Takes turns until the node is down.
fn take_turns(
    node: &LocalNode,
    waiter: Waiter,
    sockets: &[UdpSocket],
    mut turn: impl FnMut() -> Next,
) {
    let waker = node.waker(waiter);
    loop {
        match turn() {
            Next::Again => {}
            Next::Wait(deadline) => waker.wait(sockets, deadline),
            Next::Rest(deadline) => waker.wait(&[], deadline),
            Next::End => return,
        }
    }
}

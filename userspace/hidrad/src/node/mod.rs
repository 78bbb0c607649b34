//! The node: the core's two state machines, their locks, and the threads that drive them.
//!
//! Locks are taken in this order: `threads`, `readers` or `data_path`, a beacon's, `membership`.
//! None is held while a client's socket is read or written.

mod addresses;
mod beacon;
mod data_path;
mod heartbeat;
mod readers;
mod sockets;
mod state_file;

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use hidra::SteadyTime;
use hidra_core::errno::Errno as Refusal;
use hidra_core::membership::{Launch, Membership, Owner};
use hidra_core::time::Instant;
use hidra_core::wire::VERSIONS;
use hidra_uapi::{self as uapi, Key};
use nix::errno::Errno;
use nix::Result;

use self::addresses::Addresses;
pub use self::addresses::Roster;
pub use self::beacon::Beacon;
use self::data_path::DataPath;
pub use self::data_path::PortLine;
use self::heartbeat::Heartbeat;
use self::readers::Readers;
use self::sockets::{Sockets, CONTROL, DATA};
use self::state_file::StateFile;
use crate::sys::{self, lock, Doorbell, SharedPage};

/// Anything less is an error of measurement.
const SHORTEST_SLEEP_US: u64 = 1000;

/// The errno of a refusal by the core.
pub fn refused(refusal: impl Into<Refusal>) -> Errno {
    Errno::from_raw(refusal.into() as i32)
}

pub struct LocalNode {
    /// Held only for computation, so that nothing delays a heartbeat for long.
    membership: Mutex<Membership>,
    data_path: Mutex<DataPath>,
    readers: Mutex<Readers>,
    /// Held throughout `up`, `reconfigure` and `down`.
    threads: Mutex<Threads>,
    /// The daemon is ending, so the node never comes up again.
    is_retired: AtomicBool,
    /// How long the machine had slept when `membership` was last used.
    slept_us: AtomicU64,
    /// The group whose users may use the transport.
    pub port_gid: Mutex<Option<u32>>,
    pub lease_page: SharedPage<4>,
    /// There may be an event to read.
    news: Doorbell,
    /// The monitor has a frame to send, or a new deadline.
    monitor_due: Doorbell,
    /// The transport has a new view, or an earlier deadline.
    data_due: Doorbell,
    /// The state file is to be written, or closed.
    write_due: Doorbell,
}

#[derive(Default)]
struct Threads {
    /// They end by themselves once the node is down.
    running: Vec<JoinHandle<()>>,
    /// Their sockets, which close when they end.
    control: Weak<Sockets>,
    data: Weak<Sockets>,
}

impl Threads {
    fn join(&mut self) {
        self.running.drain(..).for_each(|thread| thread.join().expect("it has not panicked"));
    }
}

impl LocalNode {
    /// A node that is down.
    pub fn new() -> Result<Arc<Self>> {
        let node = Arc::new(Self {
            membership: Mutex::new(Membership::new().map_err(refused)?),
            data_path: Mutex::new(DataPath::new()?),
            readers: Mutex::default(),
            threads: Mutex::default(),
            is_retired: AtomicBool::new(false),
            slept_us: AtomicU64::new(0),
            port_gid: Mutex::default(),
            lease_page: SharedPage::new()?,
            news: Doorbell::new()?,
            monitor_due: Doorbell::new()?,
            data_due: Doorbell::new()?,
            write_due: Doorbell::new()?,
        });
        node.spawn("hidrad-news", Self::spread_news).map(|_| node)
    }

    /// Answers `Up`.
    pub fn up(
        self: &Arc<Self>,
        up: &uapi::Up,
        roster: &Roster,
        keys: &[Key],
        state: File,
    ) -> Result<()> {
        let mut threads = lock(&self.threads);
        if self.is_retired.load(Ordering::SeqCst) {
            return Err(Errno::ECONNRESET);
        } else if self.inspect(|it, _| it.is_up()) {
            return Err(Errno::EALREADY);
        } else if up.flags & uapi::UP_WATCHDOG != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        // A node that took itself down still has its threads to be joined.
        threads.join();

        let addresses = Addresses::new(up.node, roster)?;
        let up = &uapi::Up { mtu: addresses.frame_bytes(up.mtu)?, ..*up };
        let session = sys::random()?;
        let launch = Launch { up, nodes: &roster.nodes, keys, session, versions: VERSIONS };
        let (mut state, mut run) = StateFile::load(state, &launch)?;
        self.inspect(|it, _| it.check_run(&run)).map_err(refused)?;
        let (control, data) =
            (Sockets::open(CONTROL, &addresses)?, Sockets::open(DATA, &addresses)?);
        state.record_start(&mut run)?;
        *lock(&self.port_gid) = (up.flags & uapi::UP_PORT_GID != 0).then_some(up.port_gid);
        drop(self.update(|it, now| it.start(now, run)));
        (threads.control, threads.data) = (Arc::downgrade(&control), Arc::downgrade(&data));

        let started = [
            self.spawn("hidrad-state", |node| state.keep(node)),
            self.spawn("hidrad-data", move |node| node.carry_data(&data)),
            self.spawn("hidrad-monitor", move |node| Heartbeat::new(node, &control).run()),
        ];
        let failure = started.iter().find_map(|thread| thread.as_ref().err().copied());
        threads.running.extend(started.into_iter().flatten());
        failure.map_or(Ok(()), Err).inspect_err(|_| self.stop(&mut threads))
    }

    /// Answers `Reconfigure`.
    pub fn reconfigure(&self, request: &mut uapi::Reconfigure, roster: &Roster) -> Result<()> {
        let threads = lock(&self.threads);
        let planes = threads.control.upgrade().zip(threads.data.upgrade());
        let (control, data) = planes.ok_or(Errno::ENETDOWN)?;
        let peers = Addresses::around(control.ours(), roster)?.peers;
        let outlets = (control.prepare(&peers)?, data.prepare(&peers)?);
        self.command(|it, now| it.reconfigure(now, request, &roster.nodes))?;
        control.install(outlets.0);
        data.install(outlets.1);
        Ok(())
    }

    /// Returns once the goodbye is sent, the ports are fenced and the state file closed.
    pub fn down(&self) {
        self.stop(&mut lock(&self.threads));
    }

    /// [`Self::down`], for good.
    pub fn retire(&self) {
        let mut threads = lock(&self.threads);
        self.is_retired.store(true, Ordering::SeqCst);
        self.stop(&mut threads);
        self.news.ring();
    }

    /// Sends no more frames, not even a goodbye.
    pub fn fall_silent(&self) {
        let threads = lock(&self.threads);
        let planes = [&threads.control, &threads.data].into_iter().filter_map(Weak::upgrade);
        planes.for_each(|sockets| sockets.install(Arc::default()));
    }

    /// Runs an `action` that changes nothing that programs or threads wait for.
    pub fn inspect<T>(&self, action: impl FnOnce(&mut Membership, Instant) -> T) -> T {
        let mut membership = lock(&self.membership);
        // Read under the lock, time never seems to go back.
        let now = sys::now();
        self.notice_sleep(&mut membership, now);
        action(&mut membership, now)
    }

    /// [`Self::update`], from outside the monitor's thread. A refusal does not wake that, or anyone
    /// could keep a real-time thread busy.
    pub fn command(
        &self,
        action: impl FnOnce(&mut Membership, Instant) -> std::result::Result<(), Refusal>,
    ) -> Result<()> {
        self.update(action).map(|()| self.monitor_due.ring()).map_err(refused)
    }

    /// Reports that a client has closed its connection.
    pub fn release(&self, owner: Owner) {
        self.remove_reader(owner);
        if self.update(|it, now| it.release(now, owner)) {
            self.monitor_due.ring();
        }
    }

    /// Runs `action`, and lets programs and the other threads know what came of it.
    fn update<T>(&self, action: impl FnOnce(&mut Membership, Instant) -> T) -> T {
        let mut membership = lock(&self.membership);
        let clocks = sys::clocks();
        membership.handle_clocks(clocks);
        self.notice_sleep(&mut membership, clocks.now);
        let outcome = action(&mut membership, clocks.now);
        // Under the lock, so that no frame can report a lease given up that the page still shows.
        self.lease_page.publish(membership.poll_lease());
        let (news, write) = (membership.take_news(), membership.is_writer_due());
        drop(membership);
        if news {
            self.news.ring();
            // Among the news may be a view.
            self.data_due.ring();
        }
        if write {
            self.write_due.ring();
        }
        outcome
    }

    /// A process hears of a sleep only afterwards. That will do, since it is frozen before the memory
    /// is saved, and sends nothing until that is restored.
    fn notice_sleep(&self, membership: &mut Membership, now: Instant) {
        let slept_us = SteadyTime::slept_so_far().as_micros() as u64;
        if slept_us > self.slept_us.swap(slept_us, Ordering::Relaxed) + SHORTEST_SLEEP_US {
            membership.handle_sleep(now).expect("only a watchdog forbids a sleep");
            membership.handle_wake(now, sys::random().expect("Linux has random numbers"));
            self.lease_page.publish(membership.poll_lease());
            self.monitor_due.ring();
        }
    }

    fn stop(&self, threads: &mut Threads) {
        self.update(|it, now| it.stop(now, uapi::DOWN_REQUESTED));
        self.monitor_due.ring();
        threads.join();
    }

    fn spawn(
        self: &Arc<Self>,
        name: &str,
        job: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let node = self.clone();
        // To a client, `EAGAIN` would mean a timeout.
        sys::spawn(name, move || job(&node)).or(Err(Errno::ENOMEM))
    }
}

// SPDX-License-Identifier: GPL-2.0-only

//! The node of one network namespace.
//!
//! Locks are taken in this order: `threads`, a descriptor's own, `data_path`, `membership`.
//! RTNL may be taken under `threads`, and under no other.

use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed, Release};
use kernel::sync::{new_mutex, new_spinlock, Arc, Mutex, SpinLock, SpinLockGuard};

use crate::addresses::Addresses;
use crate::data_path::{DataPath, DataThread, Readers};
use crate::errno::Errno;
use crate::fencing::Feeder;
use crate::heartbeat::Heartbeat;
use crate::keys::Keys;
use crate::membership::{Launch, Membership, Owner, Watchdog};
use crate::network::{Cables, Network};
use crate::sleep;
use crate::state_file::StateWriter;
use crate::sys::{self, Net, SharedPage, Signal, Thread};
use crate::time::Instant;
use crate::transport::Tally;
use crate::uapi;
use crate::user::Call;
use crate::wire::VERSIONS;

static NEXT_OWNER: Atomic<u64> = Atomic::new(0);

#[pin_data]
pub(crate) struct LocalNode {
    /// A spinlock, so that a program preempted in a request cannot delay a heartbeat.
    #[pin]
    membership: SpinLock<Membership>,
    #[pin]
    pub(crate) data_path: Mutex<DataPath>,
    pub(crate) readers: Arc<Readers>,
    /// A copy that anyone may read. Only permitted users get to hold `data_path`, since one who is
    /// preempted with it holds up all ports.
    #[pin]
    pub(crate) tally: SpinLock<Tally>,
    /// The group whose users are permitted.
    #[pin]
    port_gid: SpinLock<Option<u32>>,
    /// Held throughout `up`, `down` and `reconfigure`. The threads end by themselves once the node is
    /// down, and with them goes their reference to it.
    #[pin]
    threads: Mutex<Option<Threads>>,
    /// It is there from `up` until the goodbye has been sent.
    #[pin]
    network: SpinLock<Option<Network>>,
    /// An `up` with a watchdog is under way.
    pub(crate) is_starting: Atomic<bool>,
    pub(crate) lease_page: SharedPage<4>,
    /// There may be an event to read.
    #[pin]
    pub(crate) news: Signal,
    /// The monitor has a frame to read or to send, or a new deadline.
    pub(crate) monitor_due: Arc<Signal>,
    /// The state file is to be written, or closed.
    #[pin]
    pub(crate) write_due: Signal,
}

struct Threads {
    heartbeat: Thread<Heartbeat>,
    data: Thread<DataThread>,
    writer: Thread<StateWriter>,
    feeder: Option<Thread<Feeder>>,
}

impl LocalNode {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let node = try_pin_init!(Self {
            membership <- new_spinlock!(Membership::new()?),
            data_path <- new_mutex!(DataPath::new()?),
            readers: Readers::new()?,
            tally <- new_spinlock!(Tally::default()),
            port_gid <- new_spinlock!(None),
            threads <- new_mutex!(None),
            network <- new_spinlock!(None),
            is_starting: Atomic::new(false),
            lease_page: SharedPage::new()?,
            news <- Signal::new(),
            monitor_due: Arc::pin_init(Signal::new(), GFP_KERNEL)?,
            write_due <- Signal::new(),
        });
        Arc::pin_init(node, GFP_KERNEL)
    }

    pub(crate) fn up(this: &Arc<Self>, net: &Net, up: &uapi::Up, call: Call) -> Result {
        let addresses = Addresses::read(up.nodes, up.second_link, up.node_count)?;
        let keys = Keys::read(up.keys, up.key_count)?;
        let mut threads = this.threads.lock();
        match this.inspect(|it, now| (it.is_up(), it.watchdog(now))) {
            (true, _) => return Err(sys::error(bindings::EALREADY)),
            (false, Watchdog::Starve) => return Err(EBUSY),
            // A node that took itself down still has its threads to be joined.
            (false, _) => *threads = None,
        }

        let has_watchdog = up.flags & uapi::UP_WATCHDOG != 0;
        let feeder = has_watchdog.then(|| Thread::new(Feeder::new(this.clone(), up, call)?));
        let feeder = feeder.transpose()?;
        this.is_starting.store(has_watchdog, Release);
        feeder.iter().for_each(Thread::start);
        let launched = Self::launch(this, net, up, &addresses, &keys);
        this.is_starting.store(false, Release);
        this.news.notify();
        threads.insert(launched?).feeder = feeder;
        Ok(())
    }

    fn launch(
        this: &Arc<Self>,
        net: &Net,
        up: &uapi::Up,
        addresses: &Addresses,
        keys: &Keys,
    ) -> Result<Threads> {
        let (nodes, session) = (&addresses.nodes, sys::random()?);
        let launch = Launch { up, nodes, keys, session, versions: VERSIONS };
        let (mut writer, mut run) = StateWriter::load(this.clone(), &launch)?;
        addresses.check()?;
        this.inspect(|it, _| it.check_run(&run))?;
        let network = Cables::open(net, this, up, addresses)?;
        let heartbeat = Thread::new(Heartbeat::new(this.clone(), network.clone())?)?;
        let data = Thread::new(DataThread { node: this.clone(), network: network.clone() })?;
        writer.record_start(&mut run)?;
        let threads = Threads { heartbeat, data, writer: Thread::new(writer)?, feeder: None };
        *this.port_gid.lock() = (up.flags & uapi::UP_PORT_GID != 0).then_some(up.port_gid);
        *this.network.lock() = Some(network);
        let last_run = this.update(|it, now| {
            let last_run = it.start(now, run);
            if sleep::is_sleepy() && it.handle_sleep(now).is_err() {
                it.stop(now, uapi::DOWN_SHUTDOWN);
            }
            last_run
        });
        // Before the node can have a lease, however long this caller is preempted.
        this.is_starting.store(false, Release);
        drop(last_run);
        threads.heartbeat.start();
        threads.data.start();
        threads.writer.start();
        Ok(threads)
    }

    /// Returns once the goodbye is sent, the ports are fenced and the files closed.
    pub(crate) fn down(&self) {
        let mut threads = self.threads.lock();
        self.stop(uapi::DOWN_REQUESTED);
        *threads = None;
    }

    /// Takes the node down for a `DOWN_*` reason, and does not wait.
    pub(crate) fn stop(&self, reason: u32) {
        self.update(|it, now| it.stop(now, reason));
        self.monitor_due.notify();
    }

    pub(crate) fn handle_goodbye_sent(&self) {
        let network = self.network.lock().take();
        self.news.notify();
        drop(network);
    }

    pub(crate) fn await_goodbye(&self, deadline: Instant) {
        loop {
            let mark = self.news.mark();
            if self.network.lock().is_none() || sys::now() >= deadline {
                return;
            }
            mark.wait(deadline);
        }
    }

    pub(crate) fn reconfigure(&self, request: &mut uapi::Reconfigure) -> Result {
        request.node = 0;
        let addresses = Addresses::read(request.nodes, request.second_link, request.node_count)?;
        addresses.check()?;
        let _turn = self.threads.lock();
        let network = self.network.lock().clone().ok_or(sys::error(bindings::ENETDOWN))?;
        network.check(&addresses)?;
        self.command(|it, now| it.reconfigure(now, request, &addresses.nodes))?;
        network.learn(&addresses);
        Ok(())
    }

    /// A name for whoever registers steps.
    pub(crate) fn new_owner() -> Owner {
        Owner(NEXT_OWNER.fetch_add(1, Relaxed))
    }

    /// Reports that `owner` is gone.
    pub(crate) fn release(&self, owner: Owner) {
        if self.update(|it, now| it.release(now, owner)) {
            self.monitor_due.notify();
        }
    }

    /// For a panic, when nothing may be waited for or woken.
    pub(crate) fn try_membership(&self) -> Option<SpinLockGuard<'_, Membership>> {
        self.membership.try_lock()
    }

    /// Checks that the caller may use the transport.
    pub(crate) fn admit_caller(&self) -> Result {
        let gid = *self.port_gid.lock();
        (gid.is_some_and(sys::caller_is_in_group) || sys::caller_is_admin())
            .then_some(())
            .ok_or(EACCES)
    }

    /// Answers `Status`.
    pub(crate) fn status(&self, status: &mut uapi::Status) {
        self.membership.lock().status(sys::clocks(), status);
        status.master_ifindex = self.network.lock().as_ref().map_or(0, |it| it.master());
    }

    /// Runs an `action` that changes nothing that programs or threads wait for.
    pub(crate) fn inspect<T>(&self, action: impl FnOnce(&mut Membership, Instant) -> T) -> T {
        let mut membership = self.membership.lock();
        // Read under the lock, time never seems to go back.
        action(&mut membership, sys::now())
    }

    /// Runs `action`, and lets programs and the state writer know what came of it.
    pub(crate) fn update<T>(&self, action: impl FnOnce(&mut Membership, Instant) -> T) -> T {
        let mut membership = self.membership.lock();
        let clocks = sys::clocks();
        membership.handle_clocks(clocks);
        let outcome = action(&mut membership, clocks.now);
        // Under the lock, so that no frame can report a lease given up that the page still shows.
        self.lease_page.publish(membership.poll_lease());
        let (news, write) = (membership.take_news(), membership.is_writer_due());
        drop(membership);
        if news {
            self.news.notify();
            // Among the news may be a view.
            self.readers.thread.notify();
        }
        if write {
            self.write_due.notify();
        }
        outcome
    }

    /// [`Self::update`], from outside the monitor's thread. A refusal does not wake that, or anyone
    /// could keep a real-time thread busy.
    pub(crate) fn command(
        &self,
        action: impl FnOnce(&mut Membership, Instant) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let outcome = self.update(action);
        if outcome.is_ok() {
            self.monitor_due.notify();
        }
        outcome
    }
}

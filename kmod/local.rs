// SPDX-License-Identifier: GPL-2.0-only

//! The node of one network namespace.
//!
//! Locks are taken in this order: `threads`, a descriptor's own, `data_path`, `membership`.

use kernel::prelude::*;
use kernel::sync::{new_mutex, new_spinlock, Arc, Mutex, SpinLock};

use crate::data_path::{DataPath, DataThread, Readers};
use crate::errno::Errno;
use crate::heartbeat::Heartbeat;
use crate::link::Wiring;
use crate::membership::Membership;
use crate::state_file::StateWriter;
use crate::sys::{self, Net, SharedPage, Signal, Thread};
use crate::time::Instant;
use crate::transport::Tally;
use crate::uapi::{self, LeasePage};
use crate::user;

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
    /// Held throughout `up` and `down`. The threads end by themselves once the node is down, and
    /// with them goes their reference to it.
    #[pin]
    threads: Mutex<Option<Threads>>,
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
            lease_page: SharedPage::new()?,
            news <- Signal::new(),
            monitor_due: Arc::pin_init(Signal::new(), GFP_KERNEL)?,
            write_due <- Signal::new(),
        });
        Arc::pin_init(node, GFP_KERNEL)
    }

    pub(crate) fn up(this: &Arc<Self>, net: &Net, up: &uapi::Up) -> Result {
        if up.node_count as usize > uapi::MAX_NODES {
            return Err(EINVAL);
        }
        let nodes = user::read_array(up.nodes, up.node_count as usize)?;
        let mut threads = this.threads.lock();
        if this.inspect(|it, _| it.is_up()) {
            return Err(EALREADY);
        }
        // A node that took itself down still has its threads to be joined.
        *threads = None;

        let (mut writer, mut run) = StateWriter::load(this.clone(), up, &nodes)?;
        let wiring = Wiring::new(net, up, &nodes)?;
        let heartbeat = Thread::new(Heartbeat::new(this.clone(), &wiring)?)?;
        let data = Thread::new(DataThread::new(this.clone(), &wiring)?)?;
        writer.record_start(&mut run)?;
        let started = threads.insert(Threads { heartbeat, data, writer: Thread::new(writer)? });
        *this.port_gid.lock() = (up.flags & uapi::UP_PORT_GID != 0).then_some(up.port_gid);
        let last_run = this.update(|it, now| it.start(now, run));
        drop(last_run);
        started.heartbeat.start();
        started.data.start();
        started.writer.start();
        Ok(())
    }

    /// Returns once the goodbye is sent, the ports are fenced and the state file closed.
    pub(crate) fn down(&self) {
        let mut threads = self.threads.lock();
        self.update(|it, now| it.stop(now, uapi::DOWN_REQUESTED));
        self.monitor_due.notify();
        *threads = None;
    }

    /// Checks that the caller may use the transport.
    pub(crate) fn admit_caller(&self) -> Result {
        let gid = *self.port_gid.lock();
        (gid.is_some_and(sys::caller_is_in_group) || sys::caller_is_admin())
            .then_some(())
            .ok_or(EACCES)
    }

    /// Runs an `action` that changes nothing that programs or threads wait for.
    pub(crate) fn inspect<T>(&self, action: impl FnOnce(&mut Membership, Instant) -> T) -> T {
        let mut membership = self.membership.lock();
        // Read under the lock, time never seems to go back.
        action(&mut membership, sys::now())
    }

    /// Runs `action`, and lets programs and the state writer know what came of it.
    pub(crate) fn update<T>(&self, action: impl FnOnce(&mut Membership, Instant) -> T) -> T {
        let (outcome, news, write) = self.inspect(|it, now| {
            let outcome = action(it, now);
            // Under the lock, so that no frame can report a lease given up that the page still shows.
            let LeasePage { serve_until_ns, member_until_ns, joined, view } = it.lease_page();
            self.lease_page.publish([serve_until_ns, member_until_ns, joined, view]);
            let write = !it.is_up() || it.monitor().is_some_and(|monitor| monitor.wants_write());
            (outcome, it.take_news(), write)
        });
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

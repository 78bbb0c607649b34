// SPDX-License-Identifier: GPL-2.0-only

//! Bringing a namespace's node up and down.
//!
//! Locks are taken in this order: `threads`, a descriptor's own, and then the driver's.
//! RTNL may be taken under `threads`, and under no other.

use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Release};
use kernel::sync::{new_mutex, Arc, Mutex};

use crate::addresses::Addresses;
use crate::driver::{Keys, Nodes, Platform, StateWriter};
use crate::errno::Errno;
use crate::fencing::Feeder;
use crate::local::LocalNode;
use crate::membership::RunParams;
use crate::network::Network;
use crate::sys::{self, Net, NetTable, PerNet, PlainFile, Thread};
use crate::threads::{MonitorJob, StateJob, TransportJob};
use crate::uapi;
use crate::user::Ioctl;
use crate::wire::VERSIONS;

static INSTANCES: NetTable<Instance> = NetTable::new();

/// The machine is about to sleep. A node that comes up meanwhile has missed the notification.
pub(crate) static IS_SUSPENDING: Atomic<bool> = Atomic::new(false);

/// A namespace's node, and its threads.
#[pin_data]
pub(crate) struct Instance {
    pub(crate) node: Arc<LocalNode>,
    /// Held throughout `up`, `down` and `reconfigure`. The threads end by themselves once the node is
    /// down.
    #[pin]
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    monitor: Thread<MonitorJob>,
    transport: Thread<TransportJob>,
    state: Thread<StateJob>,
    feeder: Option<Thread<Feeder>>,
}

impl PerNet for Instance {
    fn table() -> &'static NetTable<Self> {
        &INSTANCES
    }

    fn create() -> Result<Arc<Self>> {
        let node = LocalNode::new()?;
        Arc::pin_init(pin_init!(Self { node, threads <- new_mutex!(None) }), GFP_KERNEL)
    }

    fn exit(&self) {
        self.down();
    }
}

impl Instance {
    pub(crate) fn up(
        &self,
        net: &Net,
        call: Ioctl,
        up: &uapi::Up,
        nodes: &Nodes,
        keys: &Keys,
    ) -> Result {
        let (node, mut threads) = (&self.node, self.threads.lock());
        node.driver().check_down()?;
        // A node that took itself down still has its threads to be joined.
        *threads = None;

        let has_watchdog = up.flags & uapi::UP_WATCHDOG != 0;
        let feeder = has_watchdog.then(|| Thread::new(Feeder::new(node.clone(), up, call)?));
        let feeder = feeder.transpose()?;
        node.is_starting.store(has_watchdog, Release);
        feeder.iter().for_each(Thread::start);
        let started = start(node, net, up, nodes, keys);
        node.is_starting.store(false, Release);
        node.events.notify();
        threads.insert(started?).feeder = feeder;
        Ok(())
    }

    /// Returns once the goodbye is sent, the ports are fenced and the files closed.
    pub(crate) fn down(&self) {
        let mut threads = self.threads.lock();
        self.node.driver().stop(uapi::DOWN_REQUESTED);
        *threads = None;
    }

    pub(crate) fn reconfigure(
        &self,
        nodes: &Nodes,
        propose: impl FnOnce() -> Result<(), Errno>,
    ) -> Result {
        let addresses = Addresses::check(nodes)?;
        let _turn = self.threads.lock();
        let network = self.node.network.lock().clone().ok_or(sys::error(bindings::ENETDOWN))?;
        network.check(addresses)?;
        propose()?;
        network.set_addresses(addresses);
        Ok(())
    }
}

/// All that can fail comes before the node starts.
fn start(
    node: &Arc<LocalNode>,
    net: &Net,
    up: &uapi::Up,
    nodes: &Nodes,
    keys: &Keys,
) -> Result<Threads> {
    let session = sys::random()?;
    let params = RunParams { up, nodes: &nodes.entries, keys, session, versions: VERSIONS };
    let file = PlainFile::from_fd(up.state_fd)?;
    let (mut writer, mut run) = StateWriter::load(&**node, file, &params)?;
    let (addresses, control, data) =
        (Addresses::check(nodes)?, &node.monitor_due, &node.data_readers);
    let network = Network::open(net, up, addresses, control.clone(), data.clone())?;
    let monitor = Thread::new(MonitorJob::new(node.clone(), network.clone())?)?;
    let transport = Thread::new(TransportJob { node: node.clone(), network: network.clone() })?;
    writer.record_start(&**node, &mut run)?;
    let state = Thread::new(StateJob { node: node.clone(), writer })?;
    let threads = Threads { monitor, transport, state, feeder: None };

    *node.network.lock() = Some(network);
    node.driver().start(up, run, |it, now| {
        if IS_SUSPENDING.load(Acquire) && it.handle_sleep(now).is_err() {
            it.stop(now, uapi::DOWN_SHUTDOWN);
        }
    });
    // Before the node can have a lease, however long this caller is preempted.
    node.is_starting.store(false, Release);
    threads.monitor.start();
    threads.transport.start();
    threads.state.start();
    Ok(threads)
}

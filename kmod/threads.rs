// SPDX-License-Identifier: GPL-2.0-only

//! The kernel threads that take the driver's turns.

use kernel::prelude::*;
use kernel::sync::Arc;

use crate::driver::{Heartbeat, Next, Platform, StateFile, StateWriter};
use crate::errno::Errno;
use crate::goodbye::PanicGoodbye;
use crate::local::LocalNode;
use crate::network::Network;
use crate::sys::{self, Job, Notifier, PlainFile, Priority, Signal};

/// Takes turns until the node is down. `due` ends the waits between them.
fn take_turns(due: &Signal, mut turn: impl FnMut() -> Next) {
    loop {
        let mark = due.mark();
        match turn() {
            Next::Again => {}
            Next::Wait(deadline) => mark.wait(deadline),
            Next::Rest(deadline) => sys::rest_until(deadline),
            Next::End => return,
        }
    }
}

pub(crate) struct MonitorJob {
    node: Arc<LocalNode>,
    heartbeat: Heartbeat<LocalNode>,
    /// It says this thread's goodbye if the kernel panics.
    _on_panic: Option<Notifier<PanicGoodbye>>,
}

impl MonitorJob {
    pub(crate) fn new(node: Arc<LocalNode>, network: Network) -> Result<Self> {
        let _on_panic = PanicGoodbye::prepare(&node, &network)?;
        Ok(Self { node, heartbeat: Heartbeat::new(network)?, _on_panic })
    }
}

impl Job for MonitorJob {
    const NAME: &'static CStr = c"hidra-monitor";
    const PRIORITY: Priority = Priority::RealTime;

    fn run(mut self) {
        take_turns(&self.node.monitor_due, || self.heartbeat.turn(&self.node));
        self.node.handle_goodbye_sent();
    }
}

pub(crate) struct TransportJob {
    pub(crate) node: Arc<LocalNode>,
    pub(crate) network: Network,
}

impl Job for TransportJob {
    const NAME: &'static CStr = c"hidra-data";
    const PRIORITY: Priority = Priority::High;

    fn run(self) {
        let Self { node, network } = self;
        node.driver().connect_transport(network);
        take_turns(&node.data_readers.thread, || node.driver().transport_turn());
    }
}

pub(crate) struct StateJob {
    pub(crate) node: Arc<LocalNode>,
    pub(crate) writer: StateWriter<PlainFile>,
}

impl Job for StateJob {
    const NAME: &'static CStr = c"hidra-state";
    const PRIORITY: Priority = Priority::High;

    fn run(mut self) {
        take_turns(&self.node.write_due, || self.writer.turn(&*self.node));
    }
}

impl StateFile for PlainFile {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Errno> {
        self.read_at(0, buffer).or(Err(Errno::Io))
    }

    fn write_durably(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Errno> {
        self.write_and_sync(offset, bytes).or(Err(Errno::Io))
    }
}

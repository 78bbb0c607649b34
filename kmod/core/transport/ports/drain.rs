//! Asking the ports that yield to close before the node goes down.

use super::{Lifecycle, Ports};
use crate::transport::inbox::delivery;
use crate::uapi;

impl<T> Ports<T> {
    pub(super) fn is_draining(&self) -> bool {
        self.any_open_with(uapi::PORT_DRAINS)
    }

    pub(super) fn start_drain(&mut self) {
        self.notify_all_with(uapi::PORT_YIELDS, uapi::DELIVERY_DRAIN);
        self.report_if_drained();
    }

    fn any_open_with(&self, flag: u32) -> bool {
        self.table
            .iter()
            .any(|(_, port)| port.lifecycle == Lifecycle::Open && port.flags & flag != 0)
    }

    fn notify_all_with(&mut self, flag: u32, kind: u32) {
        let mut next = 0;
        while let Some(number) = self.number_after(next) {
            if let Some(port) = self.open_port(number).filter(|port| port.flags & flag != 0) {
                let notice = delivery(kind, port.address, 0);
                self.notify(number, notice);
            }
            next = number;
        }
    }

    pub(super) fn report_if_drained(&mut self) {
        if !self.any_open_with(uapi::PORT_YIELDS) {
            self.notify_all_with(uapi::PORT_DRAINS, uapi::DELIVERY_DRAINED);
        }
    }
}

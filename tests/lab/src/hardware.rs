//! Faults of a guest's devices: NICs that are pulled out, a disk that stalls, a watchdog that fires.

use std::time::{Duration, Instant};

use crate::{within, Error, Lab, Link, Result, State};

impl Lab {
    /// Removes a NIC from a running guest, and waits until its kernel has let go of it.
    pub fn unplug(&self, node: usize, link: Link) -> Result<()> {
        self.switch_of(link)?;
        self.guest(node)?.set_plugged(link, false).map(drop)
    }

    /// Puts a NIC back and sets it up. It has its old name and address, and a new index.
    pub fn plug(&self, node: usize, link: Link) -> Result<()> {
        self.switch_of(link)?;
        if !self.plug_if_absent(node, link)? {
            return Err(Error::Invalid(format!("guest {node} has its {}", link.interface())));
        }
        Ok(())
    }

    /// Holds every read and write of a guest's disk, until [`release_disk`](Self::release_disk).
    pub fn stall_disk(&self, node: usize) -> Result<()> {
        self.guest(node)?.set_disk_stalled(true)
    }

    /// Lets a stalled disk catch up.
    pub fn release_disk(&self, node: usize) -> Result<()> {
        self.guest(node)?.set_disk_stalled(false)
    }

    /// Undoes the faults of every switch, and those of the running guests' disks and NICs.
    pub fn heal(&self) -> Result<()> {
        self.switches().iter().for_each(|switch| switch.heal());
        for node in self.nodes() {
            if self.state(node)? != State::Running {
                continue;
            }
            self.release_disk(node)?;
            self.links().iter().try_for_each(|&link| self.plug_if_absent(node, link).map(drop))?;
        }
        Ok(())
    }

    /// When the watchdog reset a guest, if that is how its latest boot ended. It then stays stopped.
    pub fn watchdog_reset(&self, node: usize) -> Result<Option<Instant>> {
        Ok(self.guest(node)?.watchdog_fired())
    }

    /// Waits until the watchdog has reset a guest, and says when it did.
    pub fn await_watchdog_reset(&self, node: usize, timeout: Duration) -> Result<Instant> {
        Ok(within(timeout, &format!("the watchdog of guest {node}"), || {
            let is_stopped = self.state(node)? == State::Stopped;
            Ok(self.watchdog_reset(node)?.filter(|_| is_stopped))
        })?)
    }

    fn plug_if_absent(&self, node: usize, link: Link) -> Result<bool> {
        let was_absent = self.guest(node)?.set_plugged(link, true)?;
        if was_absent {
            let (name, address) = (link.interface(), link.mac_address(node));
            let script = format!(
                "until grep -qx {address} /sys/class/net/*/address; do usleep 20000; done
                nameif {name} {address}
                ip link set {name} up"
            );
            self.sh(node, &script)?;
        }
        Ok(was_absent)
    }
}

//! Faults of a guest's devices: NICs that are pulled out, a disk that stalls, a watchdog that fires.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::qemu::{nic_device, nic_id, DISK};
use crate::{wait_until, Error, Lab, Link, Result, State};

const HOTPLUG_TIMEOUT: Duration = Duration::from_secs(90);

impl Lab {
    /// Removes a NIC from a running guest's PCI bus, and waits until its kernel has let go of it.
    pub fn unplug(&self, node: usize, link: Link) -> Result<()> {
        self.switch_of(link)?;
        if self.is_unplugged(node, link)? {
            return Ok(());
        }
        self.guest(node)?.execute("device_del", json!({ "id": nic_id(link) }))?;
        let what = format!("guest {node} to let go of {}", link.interface());
        wait_until(&what, HOTPLUG_TIMEOUT, || Ok(self.is_unplugged(node, link)?))
    }

    /// Puts a NIC back and sets it up. It has its old name and address, and a new index.
    pub fn plug(&self, node: usize, link: Link) -> Result<()> {
        self.switch_of(link)?;
        if !self.is_unplugged(node, link)? {
            return Err(Error::Invalid(format!("guest {node} has its {}", link.interface())));
        }
        let guest = self.guest(node)?;
        guest.execute("device_add", nic_device(node, link, &self.options))?;
        guest.news(|news| news.removed_devices.retain(|id| *id != nic_id(link)));
        let (name, address) = (link.interface(), link.mac_address(node));
        let script = format!(
            "until grep -qx {address} /sys/class/net/*/address; do usleep 20000; done
            nameif {name} {address}
            ip link set {name} up"
        );
        self.sh(node, &script).map(drop)
    }

    /// Holds every read and write of a guest's disk, until [`release_disk`](Self::release_disk).
    pub fn stall_disk(&self, node: usize) -> Result<()> {
        self.throttle_disk(node, 1)?;
        // The throttle lets one request through and makes the next pay for it, here for days.
        let read = json!({ "command-line": format!("qemu-io {DISK} \"aio_read -q 0 1M\"") });
        self.guest(node)?.execute("human-monitor-command", read)
    }

    /// Lets a stalled disk catch up.
    pub fn release_disk(&self, node: usize) -> Result<()> {
        self.throttle_disk(node, 0)
    }

    /// Undoes the faults of every switch, and those of the running guests' disks and NICs.
    pub fn heal(&self) -> Result<()> {
        self.switches().iter().for_each(|switch| switch.heal());
        for node in self.nodes() {
            if self.state(node)? != State::Running {
                continue;
            }
            self.release_disk(node)?;
            for &link in self.links() {
                if self.is_unplugged(node, link)? {
                    self.plug(node, link)?;
                }
            }
        }
        Ok(())
    }

    /// When the watchdog reset a guest, if that is how its latest boot ended. It then stays stopped.
    pub fn watchdog_reset(&self, node: usize) -> Result<Option<Instant>> {
        Ok(self.guest(node)?.news(|news| news.watchdog_fired).flatten())
    }

    /// Waits until the watchdog has reset a guest, and says when it did.
    pub fn await_watchdog_reset(&self, node: usize, timeout: Duration) -> Result<Instant> {
        let mut fired = None;
        wait_until(&format!("the watchdog of guest {node}"), timeout, || {
            fired = self.watchdog_reset(node)?;
            Ok(fired.is_some() && self.state(node)? == State::Stopped)
        })?;
        Ok(fired.expect("the wait ends only with a reset"))
    }

    fn is_unplugged(&self, node: usize, link: Link) -> Result<bool> {
        let is_removed = self.guest(node)?.news(|it| it.removed_devices.contains(&nic_id(link)));
        Ok(is_removed == Some(true))
    }

    /// Zero means no limit.
    fn throttle_disk(&self, node: usize, bytes_per_second: u64) -> Result<()> {
        let limits = json!({
            "device": DISK,
            "bps": bytes_per_second, "bps_rd": 0, "bps_wr": 0,
            "iops": 0, "iops_rd": 0, "iops_wr": 0,
        });
        self.guest(node)?.execute("block_set_io_throttle", limits)
    }
}

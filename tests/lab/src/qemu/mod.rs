//! An emulated machine: QEMU, with a stock kernel.

mod command;
mod monitor;
mod tsc;

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use serde_json::json;

use self::command::{nic_device, nic_id, DISK};
use self::monitor::{Events, Monitor};
use crate::agent::Agent;
use crate::child::Child;
use crate::machine::{Launch, Machine};
use crate::{disk, until_within, Builder, Link, Result, Watchdog};

const HOTPLUG_TIMEOUT: Duration = Duration::from_secs(90);
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Qemu {
    child: Child,
    monitor: Monitor,
    node: usize,
    options: Builder,
}

impl Qemu {
    /// With a saved `memory`, the guest runs on from there.
    pub fn launch(launch: &Launch, memory: Option<&Path>) -> Result<Self> {
        let &Launch { node, options, files, .. } = launch;
        let kernel = match options.system_disk {
            Some(_) => disk::newest_kernel(&files.disk)?,
            None => ["vmlinux", "initrd"].map(|file| options.image.join(file)),
        };
        let start = || -> io::Result<_> {
            let (monitor, far_end) = UnixStream::pair()?;
            let mut command = command::new(launch, &kernel, far_end.as_raw_fd());
            if let Some(memory) = memory {
                command.args(["-incoming", &format!("file:{}", memory.display())]);
            }
            Ok((launch.spawn(command, &[far_end.as_raw_fd()])?, Monitor::new(monitor)?))
        };
        let (child, monitor) = start().map_err(|cause| launch.failure(cause))?;
        let qemu = Self { child, monitor, node, options: options.clone() };
        qemu.events().has_bmc = options.watchdog == Some(Watchdog::Ipmi);
        qemu.monitor.execute("qmp_capabilities", json!({})).map_err(|it| launch.failure(it))?;
        Ok(qemu)
    }

    fn events(&self) -> MutexGuard<'_, Events> {
        self.monitor.events.lock().unwrap()
    }
}

impl Machine for Qemu {
    fn child(&self) -> &Child {
        &self.child
    }

    fn set_frozen(&self, is_frozen: bool) -> io::Result<()> {
        self.monitor.execute(if is_frozen { "stop" } else { "cont" }, json!({}))
    }

    fn set_disk_stalled(&self, is_stalled: bool) -> io::Result<()> {
        // One byte a second, or no limit.
        let limits = json!({
            "device": DISK,
            "bps": u8::from(is_stalled), "bps_rd": 0, "bps_wr": 0,
            "iops": 0, "iops_rd": 0, "iops_wr": 0,
        });
        self.monitor.execute("block_set_io_throttle", limits)?;
        if !is_stalled {
            return Ok(());
        }
        // The throttle lets one request through and makes the next pay for it, here for days.
        let read = json!({ "command-line": format!("qemu-io {DISK} \"aio_read -q 0 1M\"") });
        self.monitor.execute("human-monitor-command", read)
    }

    fn set_plugged(&self, link: Link, is_plugged: bool, _: &Agent) -> anyhow::Result<()> {
        if is_plugged {
            let nic = nic_device(self.node, link, &self.options);
            return Ok(self.monitor.execute("device_add", nic)?);
        }
        self.events().removed_devices.clear();
        self.monitor.execute("device_del", json!({ "id": nic_id(link) }))?;
        let what = format!("guest {} to let go of {}", self.node, link.interface());
        until_within(HOTPLUG_TIMEOUT, &what, || {
            Ok(self.events().removed_devices.contains(&nic_id(link)))
        })
    }

    fn watchdog_fired(&self) -> Option<Instant> {
        self.events().watchdog_fired
    }

    fn save_memory(&self, file: &Path) -> anyhow::Result<()> {
        let events = json!({ "capabilities": [{ "capability": "events", "state": true }] });
        self.monitor.execute("migrate-set-capabilities", events)?;
        self.events().has_migrated = false;
        self.monitor.execute("migrate", json!({ "uri": format!("file:{}", file.display()) }))?;
        let what = format!("the snapshot of guest {}", self.node);
        until_within(MIGRATION_TIMEOUT, &what, || Ok(self.events().has_migrated))
    }
}

//! systemd in a guest's Debian tree, as the first process of a namespace.

use std::sync::Arc;

use anyhow::Result;
use hidra_lab::{until, Lab, Process};

use crate::PATIENCE;

/// No unit is enabled.
const START: &str = "mount --make-rprivate /debian; rm -r /debian/etc/systemd/system/*.wants
    hostname >/debian/etc/hostname; mount -t cgroup2 none /debian/sys/fs/cgroup
    exec chroot /debian unshare -fp --mount-proc env container=lab /lib/systemd/systemd --unit=basic.target";

/// It ends when this is dropped.
pub struct Systemd {
    lab: Arc<Lab>,
    guest: usize,
    _process: Process,
}

impl Systemd {
    /// Returns once it has booted.
    pub fn start(lab: &Arc<Lab>, guest: usize) -> Result<Self> {
        let this =
            Self { lab: lab.clone(), guest, _process: lab.spawn(guest, &["sh", "-ec", START])? };
        until("systemd", || Ok(this.sh("systemctl is-active basic.target").is_ok())).map(|()| this)
    }

    /// Runs a script that must succeed, in its namespace.
    pub fn sh(&self, script: &str) -> Result<String> {
        let enter = r#"export PATH=/usr/sbin:/usr/bin:/tmp; exec nsenter -a -r -w -t "$(pgrep -xo systemd)" sh -ec "$0""#;
        let process =
            self.lab.spawn(self.guest, &["chroot", "/debian", "sh", "-c", enter, script])?;
        Ok(process.wait(2 * PATIENCE)?.success()?)
    }
}

//! Lets programs in the guests cut the power of others, as a management controller does.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use hidra_lab::{Error, Lab, Process};

use super::OUTSIDER;

/// `power off NODE` returns once the guest is dead, and `power get NODE` prints 0 from then on until `power on NODE`.
/// That does not boot the guest, which is left to the test.
const PROGRAM: &str = r#"#!/bin/sh
exec 9>/tmp/power.lock
flock 9
echo "$@" >/tmp/power.requests
cat /tmp/power.answers
"#;
const RELAY: &str = r#"rm -f power.requests power.answers; mkfifo power.requests power.answers; echo
    while :; do cat power.requests; read -r answer; echo "$answer" >power.answers; done"#;

/// The host's end.
#[derive(Clone, Default)]
pub struct PowerSwitch {
    cut: Arc<Mutex<Vec<usize>>>,
    is_held: Arc<Mutex<bool>>,
}

impl PowerSwitch {
    /// Gives a guest the program `power`, until it next boots.
    pub fn connect(&self, lab: &Arc<Lab>, guest: usize) -> Result<()> {
        lab.put(guest, PROGRAM.as_bytes(), "/tmp/power", 0o755)?;
        let mut relay = lab.spawn(guest, &["sh", "-c", RELAY])?;
        relay.next_line(crate::PATIENCE)?;
        let (lab, switch) = (Arc::downgrade(lab), self.clone());
        thread::spawn(move || {
            let mut off = BTreeSet::new();
            loop {
                let line = match relay.next_line(Duration::from_secs(1)) {
                    Err(Error::Timeout { .. }) => continue,
                    line => line.ok()?.text,
                };
                let ((action, node), lab) = (line.split_once(' ')?, lab.upgrade()?);
                let node = node.parse().ok()?;
                if action == "off" && !*switch.is_held.lock().unwrap() {
                    lab.kill(node).ok()?;
                    switch.cut.lock().unwrap().push(node);
                    off.insert(node);
                } else if action != "get" {
                    off.remove(&node);
                }
                if relay.write_line(if off.contains(&node) { "0" } else { "1" }).is_err() {
                    return Some(());
                }
            }
        });
        Ok(())
    }

    /// Has the outsider of a lab with Debian's software answer IPMI for each node.
    pub fn simulate_controllers(&self, lab: &Arc<Lab>) -> Result<Process> {
        self.connect(lab, OUTSIDER)?;
        lab.put(OUTSIDER, include_bytes!("../../programs/controllers"), "/tmp/controllers", 0o755)?;
        super::spawn(lab, OUTSIDER, "exec /tmp/controllers")
    }

    /// While it is held, it cuts no power.
    pub fn hold(&self, is_held: bool) {
        *self.is_held.lock().unwrap() = is_held;
    }

    /// The guests whose power it has cut, in order.
    pub fn cut(&self) -> Vec<usize> {
        self.cut.lock().unwrap().clone()
    }
}

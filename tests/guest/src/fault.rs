//! The faults that cost a node its place in the view. Every random run draws from this list.

use anyhow::Result;

use crate::Node;

/// What can befall one node on a guest. [`Cluster::repair`](crate::Cluster::repair) undoes any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeFault {
    /// It loses its power.
    Kill,
    /// It shuts down in good order.
    Reboot,
    /// It stands still while its clock runs on.
    Pause,
    /// It stands still, and so does its clock.
    Freeze,
    /// No frame passes between it and the others.
    Isolate,
    /// It hears the others, but they do not hear it.
    Mute,
    /// Its operator takes it down.
    Down,
    /// Its module is unloaded, once no program uses that.
    Unload,
}

impl NodeFault {
    /// Whether no program on the node outlasts it.
    pub fn ends_programs(self) -> bool {
        matches!(self, Self::Kill | Self::Reboot | Self::Unload)
    }
}

impl Node<'_> {
    /// Starts a fault, and leaves it in place.
    pub fn suffer(&self, fault: NodeFault) -> Result<()> {
        let (id, lab) = (self.id, self.cluster.lab());
        let others = Vec::from_iter(lab.nodes().filter(|&other| other != id));
        match fault {
            NodeFault::Kill => lab.kill(id)?,
            NodeFault::Reboot => lab.shut_down(id)?,
            NodeFault::Pause => lab.pause(id)?,
            NodeFault::Freeze => lab.freeze(id)?,
            NodeFault::Isolate => self.cluster.partition(&[&[id], &others])?,
            NodeFault::Mute => {
                for switch in lab.switches() {
                    others.iter().try_for_each(|&other| switch.cut(id, other))?;
                }
            }
            NodeFault::Down => self.down()?,
            NodeFault::Unload => self.unload()?,
        }
        Ok(())
    }

    /// Takes its watchdog's driver away from the device.
    pub fn remove_watchdog(&self) -> Result<()> {
        // The driver of QEMU's does not link the watchdog to its device, so go by the drivers' names.
        let script = r#"cd /sys/bus/pci/drivers/i6300* || cd /sys/bus/platform/drivers/lab-watchdog
            for it in 0000:* lab-*; do [ ! -e "$it" ] || echo "$it" >unbind; done"#;
        self.sh(script).map(drop)
    }
}

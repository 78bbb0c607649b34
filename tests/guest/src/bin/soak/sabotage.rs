//! Real damage, done after each heal, that one of the checks must notice.

use anyhow::Result;
use hidra_guest_tests::Cluster;

use crate::fault::Fault;
use crate::round::all_but;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Sabotage {
    /// Restart a node that the fault did not touch
    Exclusion,
    /// Wipe every state file, so that view numbers start again
    Amnesia,
    /// Leave a node cut off
    Recovery,
    /// Skip a message of a stream
    Message,
    /// Write a warning in a kernel's log
    Warning,
    /// Make each kernel hold on to a little more memory
    Leak,
}

impl Sabotage {
    pub fn commit(self, cluster: &Cluster, fault: Fault) -> Result<()> {
        match self {
            Self::Exclusion => {
                if let Some(&bystander) = all_but(&fault.victims()).first() {
                    cluster.node(bystander).down()?;
                    cluster.node(bystander).up()?;
                }
            }
            Self::Amnesia => {
                // A cluster that is still in its first view has nothing to forget.
                cluster.agree_on_all()?;
                cluster.node(3).down()?;
                cluster.agree(&[1, 2])?;
                for node in cluster.nodes() {
                    node.sh(&format!("hidractl down; rm {}", node.state_file()))?;
                }
                cluster.all_up()?;
            }
            Self::Recovery => cluster.partition(&[&[1, 2]])?,
            Self::Message => {
                cluster.agree_on_all()?;
                let options = "--sizes 0..32KiB --count 9 --sabotage lose";
                cluster.node(1).send(&[2], options)?.finish()?;
            }
            Self::Warning => {
                cluster.node(1).sh("echo '<4>WARNING: planted by the soak' >/dev/kmsg")?;
            }
            Self::Leak => {
                for node in cluster.nodes() {
                    node.sh("modprobe veth; for pair in 1 2 3 4; do ip link add type veth; done")?;
                }
            }
        }
        Ok(())
    }
}

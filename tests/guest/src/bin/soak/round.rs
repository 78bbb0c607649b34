//! One round: traffic starts, a fault strikes and is healed, and the outcome is judged.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use hidra_guest_tests::{Cluster, Mesh, NodeFault, Sent};
use hidra_lab::{Rule, State};

use crate::fault::Fault;
use crate::sabotage::Sabotage;
use crate::NODES;

/// The longest quarantine is about 100 leases.
const RECOVERY_LEASES: u32 = 150;
/// Between two messages of a stream. It keeps the guests all but idle.
const MESSAGE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Round<'a> {
    pub cluster: &'a Cluster,
    pub lease: Duration,
    pub sabotage: Option<Sabotage>,
}

pub struct Outcome {
    /// The streams that arrived whole.
    pub delivered: Vec<Sent>,
    /// From the heal until all nodes were in one view and every path worked.
    pub recovery: Duration,
}

impl Round<'_> {
    pub fn run(&self, link_fault: Option<Fault>, fault: Fault) -> Result<Outcome> {
        let cluster = self.cluster;
        let before = cluster.agree_on_all()?;
        let mut mesh = Mesh::paced(cluster, "0..32KiB", MESSAGE_INTERVAL)?;
        if let Some(link_fault) = link_fault {
            self.inflict(link_fault, &mut mesh)?;
        }
        self.inflict(fault, &mut mesh)?;

        let healed = Instant::now();
        cluster.repair()?;
        if let Some(sabotage) = self.sabotage {
            sabotage.commit(cluster, fault)?;
        }
        cluster.agree_within(&NODES, self.lease * RECOVERY_LEASES)?;
        cluster.await_sound_paths()?;
        let recovery = healed.elapsed();
        mesh.complete()?;
        mesh.await_more(3)?;

        let after = cluster.agree_within(&NODES, self.lease * RECOVERY_LEASES)?;
        cluster.expect_no_exclusion(&before, &all_but(&fault.victims()))?;
        if !fault.may_change_the_view() {
            cluster.expect_no_view_change(&before)?;
        }
        let steady = NODES.into_iter().filter(|&id| after.member(id) == before.member(id));
        let mut delivered = mesh.finish(&Vec::from_iter(steady))?;
        delivered.retain(|stream| !stream.cut);
        cluster.audit()?;
        cluster.lab().expect_no_kernel_warning()?;
        Ok(Outcome { delivered, recovery })
    }

    /// Returns once the fault has had its effect, and leaves it in place.
    fn inflict(&self, fault: Fault, mesh: &mut Mesh) -> Result<()> {
        let (cluster, lab) = (self.cluster, self.cluster.lab());
        match fault {
            Fault::Node { kind: NodeFault::Unload, node, .. } => {
                mesh.remove(node);
                cluster.node(node).suffer(NodeFault::Unload)?;
                cluster.agree(&all_but(&[node]))?;
            }
            Fault::Node { kind, node, millis } => {
                cluster.node(node).suffer(kind)?;
                if kind.ends_programs() {
                    mesh.remove(node);
                }
                // A quick reboot may be over before the others have gone on.
                if kind != NodeFault::Reboot {
                    self.outlast(node, millis)?;
                }
            }
            Fault::IsolateAll => {
                cluster.partition(&[])?;
                for node in cluster.nodes() {
                    node.await_status("the end of its lease", |it| !it.quorate)?;
                }
            }
            Fault::OneWayCut { from, to } => {
                lab.switches().iter().try_for_each(|switch| switch.cut(from, to))?;
                let third = cluster.node(all_but(&[from, to])[0]);
                third.await_status("a view of two", |it| it.open && it.members.len() == 2)?;
            }
            Fault::DiskStall { node, joiner } => {
                cluster.node(joiner).down()?;
                self.go_on_without(joiner)?;
                lab.stall_disk(node)?;
                cluster.node(joiner).up()?;
                cluster.agree_within(&NODES, self.lease * RECOVERY_LEASES)?;
                self.keep_talking(mesh)?;
            }
            Fault::KeyRotation { maker } => cluster.rotate_key(maker)?,
            Fault::Amendment { proposer, votes, tie_breaker } => {
                let mut edit = format!("s/^tie_breaker.*/tie_breaker = {tie_breaker}/");
                for (id, votes) in NODES.into_iter().zip(votes) {
                    edit += &format!("; /^id = {id}$/,/^votes/ s/^votes.*/votes = {votes}/");
                }
                cluster.amend(proposer, &edit)?;
            }
            Fault::Loss { percent } => {
                let share = percent.into();
                let jitter = Rule::delay(Duration::ZERO, Duration::from_millis(20));
                for rule in [Rule::loss(share), Rule::duplication(share), jitter] {
                    lab.switches().iter().try_for_each(|it| it.add_rule_everywhere(rule))?;
                }
                self.keep_talking(mesh)?;
            }
            Fault::SwitchFailure { link } => {
                lab.switch_of(link)?.partition(&[])?;
                self.keep_talking(mesh)?;
            }
            Fault::NarrowPath { link, from, to } => {
                lab.switch_of(link)?.add_rule(from, to, Rule::cut().above(1300))?;
                self.keep_talking(mesh)?;
            }
            Fault::NicDown { node, link } => {
                cluster.node(node).sh(&format!("ip link set {} down", link.interface()))?;
                self.keep_talking(mesh)?;
            }
            Fault::NicRemoval { node, link } => {
                lab.unplug(node, link)?;
                self.keep_talking(mesh)?;
            }
        }
        Ok(())
    }

    /// Waits out a brief fault, or until a lasting one has cost its victim its place.
    fn outlast(&self, victim: usize, millis: Option<u64>) -> Result<()> {
        match millis {
            Some(millis) => thread::sleep(Duration::from_millis(millis)),
            None => self.go_on_without(victim)?,
        }
        Ok(())
    }

    fn go_on_without(&self, victim: usize) -> Result<()> {
        let view = self.cluster.agree(&all_but(&[victim]))?.view;
        if self.cluster.lab().state(victim)? == State::Running {
            let status = self.cluster.node(victim).status()?;
            ensure!(!status.quorate, "view {view} is open, and another lease is live: {status:?}");
        }
        Ok(())
    }

    /// Has messages flow between all nodes for longer than a lease.
    fn keep_talking(&self, mesh: &mut Mesh) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < self.lease * 3 / 2 {
            mesh.await_more(3)?;
        }
        Ok(())
    }
}

pub fn all_but(excepted: &[usize]) -> Vec<usize> {
    NODES.into_iter().filter(|id| !excepted.contains(id)).collect()
}

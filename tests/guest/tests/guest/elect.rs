//! `hidractl elect` on three guests under the default timing, judged from outside the cluster.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hidra_guest_tests::{
    eventually, Cluster, Fixture, Node, NodeFault, Observer, Run, Timing, PATIENCE,
};
use hidra_lab::{repetitions, Lab, Process, Signal};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder(), Timing::Default));

/// What befalls the node that runs the command.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Node(NodeFault),
    /// It wakes from a pause cut off, with only its clock to tell it that it is out.
    PauseAndPartition,
    KillHidractl,
    StopHidractl,
    StopHidractlAndKeeper,
    KillCommand,
    Terminate,
}

/// The 50 faults of a long run. A short one has each twice.
const FAULTS: [(Fault, usize); 11] = [
    (Fault::Node(NodeFault::Kill), 4),
    (Fault::Node(NodeFault::Isolate), 5),
    (Fault::Node(NodeFault::Mute), 4),
    (Fault::Node(NodeFault::Pause), 4),
    (Fault::PauseAndPartition, 4),
    (Fault::KillHidractl, 5),
    (Fault::StopHidractl, 5),
    (Fault::StopHidractlAndKeeper, 4),
    (Fault::KillCommand, 5),
    (Fault::Node(NodeFault::Down), 5),
    (Fault::Terminate, 5),
];

/// Has an observer watch guests on which no reporter has reported yet.
fn observe(cluster: &Cluster) -> Result<Observer> {
    let mut observer = Observer::default();
    for node in cluster.nodes() {
        node.install("reporter")?;
        node.sh("rm -f reports tokens")?;
        observer.watch(node)?;
    }
    Ok(observer)
}

fn contend(node: Node, election: &str) -> Result<Process> {
    node.spawn(&format!("exec hidractl elect {election} -- reporter"))
}

/// Ends a contender if it has not ended yet, and returns its exit status.
fn terminate(contender: Process) -> Result<i32> {
    contender.signal(Signal::SIGTERM);
    Ok(contender.wait(PATIENCE)?.status)
}

/// Waits until each node has one member in the only group.
fn await_full_line(cluster: &Cluster) -> Result<()> {
    eventually("three contenders", || {
        let line: Vec<serde_json::Value> =
            serde_json::from_str(&cluster.node(1).sh("exec hidractl groups --json")?)?;
        let mut nodes = Vec::from_iter(line.iter().map(|it| it["address"]["node"].as_u64()));
        nodes.sort();
        Ok((nodes == [1, 2, 3].map(Some)).then_some(()))
    })
}

struct Election<'a> {
    cluster: &'a Cluster,
    observer: Observer,
    contenders: BTreeMap<usize, Process>,
}

impl Election<'_> {
    /// Strikes a run's node, waits for a successor, and gives an old copy the chance to show itself.
    fn strike(&mut self, run: Run, fault: Fault) -> Result<()> {
        let (id, node, lab) = (run.node, self.cluster.node(run.node), self.cluster.lab());
        let hidractl = &self.contenders[&id];
        match fault {
            Fault::Node(NodeFault::Kill) => {
                node.suffer(NodeFault::Kill)?;
                self.observer.unwatch(id)?;
            }
            Fault::Node(NodeFault::Pause) | Fault::PauseAndPartition => {
                self.observer.unwatch(id)?;
                node.suffer(NodeFault::Pause)?;
                if matches!(fault, Fault::PauseAndPartition) {
                    node.suffer(NodeFault::Isolate)?;
                }
            }
            Fault::Node(fault) => node.suffer(fault)?,
            Fault::KillHidractl => hidractl.signal(Signal::SIGKILL),
            Fault::StopHidractl => hidractl.signal(Signal::SIGSTOP),
            Fault::StopHidractlAndKeeper => {
                let pid = hidractl.pid();
                node.sh(&format!("kill -STOP $(cat /proc/{pid}/task/{pid}/children) {pid}"))?;
            }
            // A stalled host may have ended the run already.
            Fault::KillCommand => {
                _ = node.sh(&format!("kill -KILL {0} || [ ! -e /proc/{0} ]", run.pid))?
            }
            Fault::Terminate => hidractl.signal(Signal::SIGTERM),
        }

        let successor = self.observer.await_run_after(run.token)?;
        match fault {
            Fault::Node(NodeFault::Kill) => return Ok(()),
            Fault::Node(NodeFault::Pause) | Fault::PauseAndPartition => {
                // The copy may run for an instant on waking. It gets the stop time, and no more.
                lab.resume(id)?;
                node.sh("sleep 0.25")?;
                self.observer.watch(node)?;
            }
            _ => {}
        }
        self.observer.await_token(node, successor)
    }

    /// Undoes a fault. A contender that should outlive it has to join the line again by itself.
    fn mend(&mut self, id: usize, fault: Fault) -> Result<()> {
        let node = self.cluster.node(id);
        self.cluster.lab().switch().heal();
        match fault {
            Fault::Node(NodeFault::Kill) => {
                self.cluster.revive(id)?;
                node.install("reporter")?;
                self.observer.watch(node)?;
                self.contenders.insert(id, contend(node, "service")?);
            }
            Fault::KillHidractl | Fault::KillCommand | Fault::Terminate => {
                terminate(self.contenders.remove(&id).context("no contender")?)?;
                self.contenders.insert(id, contend(node, "service")?);
            }
            Fault::StopHidractl | Fault::StopHidractlAndKeeper => {
                self.contenders[&id].signal(Signal::SIGCONT)
            }
            Fault::Node(NodeFault::Down) => node.up()?,
            Fault::Node(_) | Fault::PauseAndPartition => {}
        }
        await_full_line(self.cluster)
    }
}

#[test]
fn runs_never_overlap_across_mixed_faults() -> Result<()> {
    let mut faults = FAULTS.map(|(fault, times)| vec![fault; repetitions(2, times)]).concat();
    fastrand::Rng::with_seed(1).shuffle(&mut faults);
    assert_eq!(faults.len(), repetitions(22, 50));
    THREE.run(|cluster| {
        let observer = observe(cluster)?;
        let contenders = cluster.nodes().map(|node| Ok((node.id, contend(node, "service")?)));
        let mut election =
            Election { cluster, observer, contenders: contenders.collect::<Result<_>>()? };
        await_full_line(cluster)?;

        for (number, fault) in (1..).zip(faults) {
            let run = election.observer.await_run_after(0)?;
            let outcome = election.strike(run, fault).and_then(|()| election.mend(run.node, fault));
            outcome.with_context(|| format!("fault {number}, {fault:?} of {run:?}"))?;
        }

        for (id, contender) in election.contenders {
            assert_eq!(terminate(contender)?, 0);
            assert_eq!(cluster.node(id).run("pidof reporter")?.stdout, "");
            election.observer.unwatch(id)?;
        }
        Ok(())
    })
}

/// Waits until the observer complains, and returns what it says.
fn await_complaint(observer: &Observer) -> Result<String> {
    eventually("a complaint", || Ok(observer.verdict().err().map(|it| it.to_string())))
}

#[test]
fn the_observer_notices_two_copies() -> Result<()> {
    THREE.run(|cluster| {
        let observer = observe(cluster)?;
        let first = contend(cluster.node(1), "one")?;
        observer.await_run_after(0)?;
        let second = contend(cluster.node(2), "another")?;
        assert!(await_complaint(&observer)?.starts_with("overlap"));
        assert_eq!([terminate(first)?, terminate(second)?], [0, 0]);
        Ok(())
    })
}

#[test]
fn the_observer_notices_a_grandchild_that_is_left_behind() -> Result<()> {
    THREE.run(|cluster| {
        let (observer, node) = (observe(cluster)?, cluster.node(1));
        // All that an ordinary supervisor can kill is the process group.
        let unconfined = node.spawn("HIDRA_TOKEN=1 exec reporter")?;
        let run = observer.await_run_after(0)?;
        node.sh(&format!("kill -KILL -{}", run.pid))?;
        unconfined.wait(PATIENCE)?;

        let successor = contend(cluster.node(2), "service")?;
        let complaint = await_complaint(&observer)?;
        assert!(complaint.starts_with("overlap: the grandchild of run 1 "), "{complaint}");
        terminate(successor)?;
        node.sh("kill -KILL $(pidof reporter)").map(drop)
    })
}

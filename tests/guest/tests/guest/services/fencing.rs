//! Services with resources that outlive a lease, under watchdogs and fence agents.

use anyhow::Result;
use hidra_guest_tests::services::{self, Managers, PowerSwitch};
use hidra_guest_tests::{Cluster, Fixture, Timing, PATIENCE};
use hidra_lab::{until, Backend, Builder, State as Power};
use hidra_services_core::State;

use super::other;

const TIMING: Timing = Timing::Millis { heartbeat: 50, lease: 1000 };

fn lab() -> Builder {
    services::lab().shared_disk().backend(Backend::Native)
}

static WITH_WATCHDOGS: Fixture = Fixture(|| Cluster::boot(lab().watchdog(), TIMING));
static WITHOUT: Fixture = Fixture(|| Cluster::boot(lab(), TIMING));

const DATA: &str = r#"
[[resource]]
mount = "/srv/shared data"
device = "/dev/vdb"
type = "ext4"
stop_timeout = "3s"

[[resource]]
command = ["sh", "-c", "cd '/srv/shared data'; while echo $HIDRA_TOKEN >>log; do sync log; sleep 0.1; done"]
"#;
const FOLDER: &str = "mkdir -p '/srv/shared data'";
const AGENT: &str = r#"#!/bin/sh
eval "$(cat)"
[ "$action" = monitor ] || [ "$(power off "$plug")" = 0 ] || { echo the power stays on; exit 1; }
"#;

fn mounts(cluster: &Cluster) -> Vec<usize> {
    cluster.nodes().filter(|it| it.sh("grep vdb /proc/mounts").is_ok()).map(|it| it.id).collect()
}

fn start_with_agents<'a>(cluster: &'a Cluster, switch: &PowerSwitch) -> Result<Managers<'a>> {
    let mut managers = Managers::new(cluster, &format!("{FOLDER}; chmod +x /etc/hidra/agent"))?;
    let table = |id| {
        format!("[[node]]\nid = {id}\nagent = '/etc/hidra/agent'\nparameters = {{ plug = {id} }}\n")
    };
    managers.put("fencing.toml", &[1, 2, 3].map(table).concat())?;
    managers.put("agent", AGENT)?;
    managers.put("services/data.toml", DATA)?;
    (1..=3).try_for_each(|id| switch.connect(cluster.lab(), id))?;
    managers.restore().map(|()| managers)
}

#[test]
fn a_file_system_is_mounted_once_although_its_node_is_cut_off_and_cannot_stop_it() -> Result<()> {
    WITH_WATCHDOGS.run(|cluster| {
        Managers::new(cluster, FOLDER)?.run(|managers| {
            managers.put("services/data.toml", DATA)?;
            managers.restore()?;
            let (lab, (first, token)) = (cluster.lab(), managers.await_run(1, "data", 0)?);
            // A shell in the folder does not keep it from moving.
            let _shell = cluster.node(first).spawn("cd '/srv/shared data'; exec sleep 600")?;
            managers.sh(first, &format!("hidractl service move data {}; hidractl service move data --clear", other(first)))?;
            let (holder, token) = managers.await_run(1, "data", token)?;
            assert_eq!((mounts(cluster), lab.watchdog_reset(first)?), (vec![holder], None));

            managers.kill(holder)?;
            cluster.node(holder).sh("(while sync; do date >>'/srv/shared data/stray'; sleep 0.1; done) >/dev/null 2>&1 &
                mv /usr/bin/umount /usr/bin/hidden")?;
            lab.switch().partition(&[&[holder], &[first, other(holder)]])?;
            let (next, _) = managers.await_run(first, "data", token)?;
            assert!(lab.watchdog_reset(holder)?.is_some());
            managers.restore()?;
            assert_eq!(mounts(cluster), [next]);
            assert!(lab.shared_disk_writers()? >= 2);
            Ok(())
        })
    })
}

#[test]
fn without_fencing_a_mount_is_refused_and_the_host_would_notice_two() -> Result<()> {
    WITHOUT.run(|cluster| {
        Managers::new(cluster, FOLDER)?.run(|managers| {
            managers.put("services/data.toml", DATA)?;
            managers.restore()?;
            cluster.node(1).refuses("hidractl service reload", &["data.toml, line 2", "nothing fences nodes 1 2 3"])?;
            assert!(managers.await_status(1, "errors", |it| it.file_errors.len() == 3)?.services.is_empty());
            for id in [1, 2, 1] {
                managers.sh(id, "mkdir -p mnt; grep vdb /proc/mounts || mount /dev/vdb mnt; date >>mnt/file; sync")?;
            }
            assert!(cluster.lab().shared_disk_writers().is_err());
            (1..=2).try_for_each(|id| Ok(cluster.lab().kill(id)?))
        })
    })
}

#[test]
fn a_frozen_machine_is_off_before_its_service_moves_or_a_step_after_fencing_runs() -> Result<()> {
    WITHOUT.run(|cluster| {
        let (lab, switch) = (cluster.lab(), PowerSwitch::default());
        start_with_agents(cluster, &switch)?.run(|managers| {
            let (holder, token) = managers.await_run(1, "data", 0)?;
            let witness = cluster.node(other(holder));
            assert!(!witness.sh("hidractl service check")?.contains("warning"));
            let mut step =
                witness.spawn("exec 2>&1 hidractl step 10 --after-fencing -- echo fenced")?;
            step.next_line(PATIENCE)?;

            switch.hold(true);
            lab.freeze(holder)?;
            let status = managers
                .await_status(witness.id, "a failed agent", |it| !it.fence_failures.is_empty())?;
            assert_eq!(
                status.services[0].reason,
                format!("it waits for the fencing of node {holder}")
            );
            assert!(
                !witness.status()?.open
                    && witness.run("hidractl doctor")?.stdout.contains("the power stays on")
            );
            switch.hold(false);
            assert_eq!(step.next_line(PATIENCE)?.text, "fenced");
            assert_eq!(lab.state(holder)?, Power::Stopped);
            let (next, token) = managers.await_run(witness.id, "data", token)?;
            drop(step);

            // A node that is taken down in good order is left alone, and an operator can stand in for an agent.
            managers.restore()?;
            switch.connect(lab, holder)?;
            cluster.node(next).down()?;
            let (last, token) = managers.await_run(holder, "data", token)?;
            let rest = Vec::from_iter((1..=3).filter(|&it| it != next));
            rest.iter().try_for_each(|&id| managers.kill(id))?;
            rest.iter().try_for_each(|&id| managers.revive(id))?;
            let status =
                managers.await_status(holder, "two managers", |it| it.managers.len() == 2)?;
            assert_eq!(status.fenced, [next as u32].into());
            managers.restore()?;
            assert_eq!(switch.cut(), [holder]);
            switch.hold(true);
            lab.kill(last)?;
            managers.await_status(next, "a failed agent", |it| !it.fence_failures.is_empty())?;
            managers.sh(next, &format!("hidractl service confirm-off {last}"))?;
            managers.await_run(next, "data", token)?;
            Ok(lab.shared_disk_writers().map(drop)?)
        })
    })
}

#[test]
fn a_stop_that_hangs_or_a_holder_that_dies_or_hangs_has_its_node_fenced() -> Result<()> {
    WITHOUT.run(|cluster| {
        let switch = PowerSwitch::default();
        start_with_agents(cluster, &switch)?.run(|managers| {
            for fault in [
                // Another namespace keeps the file system mounted, and `down` must not say that all is well.
                "unshare -m sleep 600 >/dev/null 2>&1 & until grep -q sleep /proc/$!/comm; do :; done; ! hidractl down --timeout 0",
                "kill -KILL $(pidof hidra-holder)",
                "kill -STOP $(pidof hidra-holder)",
            ] {
                let (holder, token) = managers.await_run(1, "data", 0)?;
                let _fault = cluster.node(holder).spawn(&format!("{fault}; exec sleep 600"))?;
                managers.await_run(other(holder), "data", token)?;
                assert_eq!(switch.cut().last(), Some(&holder), "{fault}");
                managers.restore()?;
                switch.connect(cluster.lab(), holder)?;
            }
            assert_eq!(switch.cut().len(), 3);
            Ok(cluster.lab().shared_disk_writers().map(drop)?)
        })
    })
}

#[test]
fn what_was_started_during_maintenance_or_behind_a_managers_back_is_stopped_first() -> Result<()> {
    WITHOUT.run(|cluster| {
        let switch = PowerSwitch::default();
        start_with_agents(cluster, &switch)?.run(|managers| {
            managers.await_run(1, "data", 0)?;
            managers.sh(1, "hidractl service stop data; hidractl service move data 1 || true; hidractl service unmanage data")?;
            managers.sh(2, "mount /dev/vdb '/srv/shared data'")?;
            managers.kill(2)?;
            managers.restore()?;
            managers.await_service(2, "data", |it| it.state == State::Unmanaged)?;
            assert_eq!(mounts(cluster), [2]);
            managers.sh(3, "hidractl service start data")?;
            assert_eq!(mounts(cluster), [1]);

            // Under another name on the other nodes, it must wait for its old self.
            for id in [2, 3] {
                managers.sh(id, "cd /etc/hidra/services; mv data.toml renamed.toml")?;
            }
            managers.sh(1, "hidractl service reload")?;
            managers.await_service(2, "renamed", |it| it.reason == "data has one of its resources")?;
            managers.sh(1, "cd /etc/hidra/services; mv data.toml renamed.toml; hidractl service reload")?;
            let (holder, _) = managers.await_run(1, "renamed", 0)?;
            assert_eq!(mounts(cluster), [holder]);

            managers.sh(1, "hidractl service stop renamed")?;
            managers.kill(3)?;
            managers.sh(3, "mount /dev/vdb '/srv/shared data'")?;
            managers.restore()?;
            until("the file system to be unmounted", || Ok(mounts(cluster).is_empty()))?;
            assert_eq!(switch.cut(), [0; 0]);
            Ok(cluster.lab().shared_disk_writers().map(drop)?)
        })
    })
}

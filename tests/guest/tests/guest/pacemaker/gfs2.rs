//! GFS2 on a shared disk, with dlm_controld, while one node after another loses power.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{ensure, Context, Result};
use hidra_guest_tests::corosync::{await_ring, connect_fencing, sh, showing_logs, Stack};
use hidra_guest_tests::services::{self, spawn, PowerSwitch};
use hidra_guest_tests::{Cluster, Fixture, PATIENCE};
use hidra_lab::{until, Process};

use super::TIMING;

static THREE: Fixture = Fixture(|| Cluster::boot(services::debian_lab().shared_disk(), TIMING));

const DLM_LOG: &str = "/var/log/dlm_controld/dlm_controld.log";
/// The links are udev's work, where that runs.
const DLM: &str =
    "mount -t configfs none /sys/kernel/config; mkdir -p /dev/misc /etc/dlm /mnt/shared
    ln -s /dev/dlm-control /dev/dlm-monitor /dev/dlm_plock /dev/misc/
    echo 'fence_all /usr/sbin/fence_lab' >/etc/dlm/dlm.conf
    exec dlm_controld --foreground --debug_logfile 1";
/// All write to one folder, and append to one file under a POSIX lock. A record is printed once both are synced.
const WRITER: &str = r#"exec python3 -uc '
import fcntl, hashlib, os, time
os.chdir("/mnt/shared")
folder, journal = os.open(".", os.O_RDONLY), open("journal", "ab", 0)
while True:
    data = os.urandom(20000)
    name = hashlib.sha256(data).hexdigest()
    with open(name, "wb", 0) as file:
        file.write(data)
        os.fsync(file.fileno())
    os.fsync(folder)
    fcntl.lockf(journal, fcntl.LOCK_EX)
    journal.write(name.encode() + b"\n")
    os.fsync(journal.fileno())
    fcntl.lockf(journal, fcntl.LOCK_UN)
    print(name)
    time.sleep(0.05)'"#;

/// When GFS2 replays a journal, it updates its count of free blocks without the lock, and keeps that block in
/// its cache. It would later write over the other nodes' updates, on Corosync too. So the mounts
/// do not sync that count by themselves, and the node that has replayed syncs it first, which drops the block.
const AFTER_REPLAY: &str = "if dmesg -c | grep 'Updated master statfs'; then echo 1 >/sys/fs/gfs2/lab:shared/statfs_sync; fi";

struct Member {
    _daemons: [Process; 2],
    writer: Option<Process>,
}

fn join(cluster: &Cluster, id: usize, switch: &PowerSwitch) -> Result<Member> {
    let lab = cluster.lab();
    connect_fencing(lab, id, switch)?;
    Ok(Member { _daemons: [Stack::Hidra.start(lab, id)?, spawn(lab, id, DLM)?], writer: None })
}

fn mount(cluster: &Cluster, id: usize) -> Result<Process> {
    await_ring(cluster.lab(), id, 3)?;
    until("dlm_controld", || {
        Ok(sh(cluster.lab(), id, "dlm_tool status | grep 'quorate 1'").is_ok())
    })?;
    sh(cluster.lab(), id, "mount -t gfs2 -o noatime,statfs_quantum=3600 /dev/vdb /mnt/shared")?;
    spawn(cluster.lab(), id, WRITER)
}

/// Takes the records that each writer has printed, until some have come after this moment.
fn await_writes(
    members: &mut BTreeMap<usize, Member>,
    synced: &mut BTreeSet<String>,
) -> Result<()> {
    let now = Instant::now();
    for (id, Member { writer, .. }) in members {
        let mut fresh = 0;
        while fresh < 10 {
            let line = writer
                .as_mut()
                .context("it writes")?
                .next_line(2 * PATIENCE)
                .with_context(|| format!("the writer of node {id}"))?;
            fresh += usize::from(line.arrived > now);
            synced.insert(line.text);
        }
    }
    Ok(())
}

fn take_last_writes(member: &mut Member, synced: &mut BTreeSet<String>) {
    let mut writer = member.writer.take().expect("it writes");
    synced.extend(std::iter::from_fn(|| writer.next_line(PATIENCE).ok()).map(|it| it.text));
}

#[test]
fn nothing_synced_is_lost_and_the_file_system_stays_clean() -> Result<()> {
    THREE.run(|cluster| {
        let (lab, switch, mut synced) = (cluster.lab(), PowerSwitch::default(), BTreeSet::new());
        showing_logs(lab, DLM_LOG, || {
            sh(lab, 1, "mkfs.gfs2 -O -K -p lock_dlm -t lab:shared -j 3 -J 16 /dev/vdb")?;
            let mut members = lab.nodes().map(|id| Ok((id, join(cluster, id, &switch)?))).collect::<Result<BTreeMap<_, _>>>()?;
            for (&id, member) in &mut members {
                member.writer = Some(mount(cluster, id)?);
            }
            let victims = [1, 2, 3].repeat(hidra_lab::repetitions(1, 3));
            for (number, &victim) in victims.iter().enumerate() {
                await_writes(&mut members, &mut synced)?;
                let began = Instant::now();
                lab.kill(victim)?;
                take_last_writes(&mut members.remove(&victim).context("it ran")?, &mut synced);
                until("the fencing", || Ok(switch.cut().len() > number))?;
                await_writes(&mut members, &mut synced)?;
                println!("Node {victim} has lost power, and each other has written 10 files after {:.1?}", began.elapsed());
                members.keys().try_for_each(|&id| lab.sh(id, AFTER_REPLAY).map(drop))?;
                cluster.restore()?;
                let member = join(cluster, victim, &switch)?;
                members.insert(victim, Member { writer: Some(mount(cluster, victim)?), ..member });
            }
            await_writes(&mut members, &mut synced)?;
            for member in members.values_mut() {
                member.writer.iter().for_each(|it| it.signal(hidra_lab::Signal::SIGKILL));
                take_last_writes(member, &mut synced);
            }
            let mut fenced = switch.cut();
            fenced.dedup();
            assert_eq!(fenced, victims);
            for id in lab.nodes() {
                let intact = sh(lab, id, "cd /mnt/shared; sha256sum * | awk '$1 == $2 { print $1 }'")?;
                for found in [intact, sh(lab, id, "cat /mnt/shared/journal; umount /mnt/shared")?] {
                    let found = BTreeSet::from_iter(found.lines().map(String::from));
                    ensure!(synced.is_subset(&found), "node {id} lacks {:?}", synced.difference(&found));
                }
            }
            sh(lab, 1, "fsck.gfs2 -n /dev/vdb")?;
            println!("All {} synced files are there, and fsck.gfs2 is clean.", synced.len());
            Ok(())
        })
    })
}

//! The manual's recipes for services, with Debian's PostgreSQL, nginx, systemd and agents.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{ensure, Context, Result};
use hidra_guest_tests::manual::{blocks, commands, REPOSITORY};
use hidra_guest_tests::services::{self, AddressWatch, Managers, PowerSwitch, Systemd, OUTSIDER};
use hidra_guest_tests::{Cluster, Fixture, Timing, PATIENCE};
use hidra_lab::{until, Process, Signal, State as Power};
use hidra_services_core::State;

const TIMING: Timing = Timing::Millis { heartbeat: 25, lease: 500 };
static WITH_A_DISK: Fixture =
    Fixture(|| Cluster::boot(services::debian_lab().shared_disk(), TIMING));
static WITH_WATCHDOGS: Fixture =
    Fixture(|| Cluster::boot(services::debian_lab().watchdog(), TIMING));

const PAGE: &str = "docs/services.md";
const PREPARATION: &str = "install -d -o postgres /run/postgresql; mkdir -p /srv/db /dev/shm /dev/disk/by-id; ln -sf /dev/vdb /dev/disk/by-id/shared; chmod 1777 /dev/shm";
const PSQL: &str =
    "psql -qAt 'host=192.0.2.20 user=postgres connect_timeout=2 tcp_user_timeout=2000 \
    keepalives_idle=1 keepalives_interval=1'";

#[derive(Clone, Copy, Debug)]
enum Fault {
    PowerCut,
    Partition,
    Pause,
    Freeze,
    KilledManager,
    StoppedManager,
    PartitionWithoutManager,
    HungStop,
    Drain,
    KilledServer,
}

fn strike(
    cluster: &Cluster,
    managers: &mut Managers,
    holder: usize,
    fault: Fault,
) -> Result<Option<Process>> {
    let (lab, others) = (cluster.lab(), Vec::from_iter((1..=3).filter(|&it| it != holder)));
    let postmaster = "$(head -n 1 /srv/db/data/postmaster.pid)";
    match fault {
        Fault::PowerCut => lab.kill(holder)?,
        Fault::Partition => lab.switch().partition(&[&[holder], &others])?,
        Fault::Pause => lab.pause(holder)?,
        Fault::Freeze => lab.freeze(holder)?,
        Fault::KilledManager => managers.kill(holder)?,
        Fault::StoppedManager => managers.signal(holder, Signal::SIGSTOP),
        Fault::PartitionWithoutManager => {
            managers.signal(holder, Signal::SIGSTOP);
            lab.switch().partition(&[&[holder], &others])?;
        }
        Fault::HungStop => {
            managers.sh(holder, &format!("kill -STOP {postmaster}"))?;
            return managers.spawn(holder, "exec hidractl down").map(Some);
        }
        Fault::Drain => {
            _ = managers.sh(
                others[0],
                &format!("hidractl drain {holder}; hidractl drain {holder} --undo"),
            )?
        }
        Fault::KilledServer => _ = managers.sh(holder, &format!("kill -KILL {postmaster}"))?,
    }
    Ok(None)
}

/// Takes the rows that the client has been told of, until some have come after this moment.
fn await_rows(client: &mut Process, committed: &mut BTreeSet<u64>) -> Result<()> {
    let (now, mut fresh) = (Instant::now(), 0);
    while fresh < 5 {
        let line = client.next_line(2 * PATIENCE)?;
        committed.insert(line.text.parse()?);
        fresh += usize::from(line.arrived > now);
    }
    Ok(())
}

#[test]
fn postgresql_loses_no_row_and_never_has_two_writers_or_addresses_through_fifty_faults(
) -> Result<()> {
    use Fault::*;
    let kinds = [
        PowerCut,
        Partition,
        Pause,
        Freeze,
        KilledManager,
        StoppedManager,
        PartitionWithoutManager,
        HungStop,
        Drain,
        KilledServer,
    ];
    let mut faults = kinds.repeat(hidra_lab::repetitions(1, 5));
    fastrand::Rng::with_seed(1).shuffle(&mut faults);
    let [mkfs, mount, folder, initdb, umount] = commands(PAGE, "PostgreSQL on a shared disk");
    let service =
        blocks(PAGE, "PostgreSQL on a shared disk", "toml").concat().replace(r#""2m""#, r#""15s""#);
    let agents = blocks("docs/fencing.md", "Fence agents", "toml").concat();
    let agents = ["1", "2", "3"]
        .map(|id| {
            agents.replace("id = 1", &format!("id = {id}")).replace("2.101", &format!("2.10{id}"))
        })
        .concat();
    WITH_A_DISK.run(|cluster| {
        let (lab, switch) = (cluster.lab(), PowerSwitch::default());
        Managers::new(cluster, PREPARATION)?.run(|managers| {
            let _controllers = switch.simulate_controllers(lab)?;
            let access = "echo host all all all trust >>/srv/db/data/pg_hba.conf; echo shared_buffers=16MB >>/srv/db/data/postgresql.conf";
            managers.sh(1, &[PREPARATION, &mkfs, &mount, &folder, &initdb, access, &umount].join("\n"))?;
            managers.put("fencing.toml", &agents)?;
            managers.put("services/db.toml", &service)?;
            let watch = AddressWatch::start(lab, "192.0.2.20")?;
            managers.restore()?;
            assert_eq!(managers.sh(1, "hidractl service check")?, "The files are valid: db.\nThe fence agents of 3 nodes were asked.\n");
            managers.await_run(1, "db", 0)?;
            managers.sh(OUTSIDER, &format!("{PSQL} -c 'create table rows (id bigint primary key)'"))?;
            let insert = r"s/.*/insert into rows values (&) returning id;\nselect pg_sleep(0.02) \\g \/dev\/null/";
            let script = format!("for n in $(seq 100000); do seq ${{n}}000 ${{n}}999 | sed '{insert}' | {PSQL} 2>/dev/null || sleep 0.2; done");
            let (mut client, mut committed) = (managers.spawn(OUTSIDER, &script)?, BTreeSet::new());
            for (number, &fault) in (1..).zip(&faults) {
                let ((holder, token), began) = (managers.await_run(1, "db", 0)?, Instant::now());
                let (witness, restarts) = (holder % 3 + 1, managers.await_service(1, "db", |_| true)?.restarts);
                let _down = strike(cluster, managers, holder, fault)?;
                match fault {
                    KilledManager | StoppedManager => {
                        managers.await_status(witness, "two managers", |it| it.managers.len() == 2).map(drop)
                    }
                    KilledServer => {
                        let is_back = |it: &hidra_services_core::ServiceStatus| it.restarts > restarts || it.token > Some(token);
                        managers.await_service(witness, "db", |it| it.state == State::Running && is_back(it)).map(drop)
                    }
                    _ => managers.await_run(witness, "db", token).map(drop),
                }
                .and_then(|()| await_rows(&mut client, &mut committed))
                .with_context(|| format!("fault {number}, {fault:?} of node {holder}"))?;
                println!("{number:2}  {fault:?} of node {holder}: rows again after {:.1?}", began.elapsed());
                let must_be_off = !matches!(fault, KilledManager | StoppedManager | Drain | KilledServer);
                assert_eq!(lab.state(holder)? == Power::Stopped, must_be_off, "{fault:?}");
                managers.restore()?;
                if let KilledManager | StoppedManager = fault {
                    assert_eq!(managers.await_run(holder, "db", 0)?, (holder, token));
                }
            }
            drop(client);
            managers.await_run(1, "db", 0)?;
            let stored = managers.sh(OUTSIDER, &format!("{PSQL} -c 'select id from rows'"))?;
            let stored: BTreeSet<u64> = stored.lines().map(str::parse).collect::<Result<_, _>>()?;
            ensure!(committed.is_subset(&stored), "committed rows are lost");
            managers.sh(1, "hidractl service stop db; e2fsck -fn /dev/vdb")?;
            let (mounts, holders) = (lab.shared_disk_writers()?, watch.holders()?.len());
            println!("All {} committed rows are there. {mounts} mounts and {holders} holders of the address came one after another, and {} nodes were fenced.", committed.len(), switch.cut().len());
            Ok(())
        })
    })
}

/// The lab has loaded the module.
const BACKEND: &str = "[Service]\nRemainAfterExit=yes\nExecStart=true\n";

#[test]
fn nginx_is_a_unit_of_systemd_and_outlasts_a_restart_of_the_managers_unit() -> Result<()> {
    let [enable] = commands(PAGE, "Services");
    WITH_WATCHDOGS.run(|cluster| {
        Managers::new(cluster, "")?.run(|managers| {
            managers.put("services/web.toml", &blocks(PAGE, "A web server's address", "toml")[1])?;
            let (lab, mut systems) = (cluster.lab(), Vec::new());
            for node in cluster.nodes() {
                let unit = format!("{REPOSITORY}/packaging/systemd/hidra-services.service");
                lab.put_file(node.id, unit, "/debian/usr/lib/systemd/system/hidra-services.service")?;
                node.sh(&format!("{}; hostname >/debian/var/www/html/index.html", services::public_script(node.id)))?;
                lab.put(node.id, BACKEND.as_bytes(), "/debian/etc/systemd/system/hidra-backend.service", 0o644)?;
                systems.push(Systemd::start(lab, node.id)?);
                systems[node.id - 1].sh(&enable)?;
            }
            let inside = |id: usize, script: &str| systems[id - 1].sh(script);
            let await_page = |node: usize| {
                let page = || Ok(lab.sh(OUTSIDER, "timeout 2 wget -qO- http://192.0.2.10/ || true")? == format!("node{node}\n"));
                until(&format!("the page of node {node}"), page)
            };
            until("a manager", || Ok(inside(1, "hidractl service move web 2").is_ok()))?;
            await_page(2)?;
            let main_process = "systemctl show --value -p MainPID nginx";
            let before = inside(2, main_process)?;
            let status = inside(2, "systemctl restart hidra-services; until hidractl service start web; do :; done >/dev/null; hidractl --json service")?;
            let token = serde_json::from_str::<hidra_services_core::Status>(&status)?.services[0].token.context(status)?;
            assert_eq!(inside(2, main_process)?, before);
            // nginx writes its title over its environment.
            assert!(inside(2, "systemctl show -p EnvironmentFiles nginx; cat /run/hidra-services/*.env")?.contains(&format!("yes)\nHIDRA_TOKEN={token}")));

            inside(2, "systemctl kill nginx")?;
            until("a new nginx", || Ok(![&*before, "0\n"].contains(&&*inside(2, main_process)?)))?;
            inside(2, "hidractl service move web 3; ! systemctl is-active nginx")?;
            await_page(3)?;
            inside(1, "hidractl drain 2")?;
            lab.kill(3)?;
            await_page(1)
        })
    })
}

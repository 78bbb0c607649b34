//! Debian's Patroni, with three PostgreSQL servers, on the store and with the manual's settings.

use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use hidra_guest_tests::api::{self, Authority, Store};
use hidra_guest_tests::manual::{blocks, commands};
use hidra_guest_tests::{Cluster, Fixture, Node, Timing};
use hidra_lab::{until_within, within, Lab, Process};
use serde_json::Value;

static THREE: Fixture = Fixture(|| {
    Cluster::boot(Lab::builder().memory_mib(1024).tree(api::clients_tree()), Timing::PATIENT)
});

/// Patroni's least.
const TTL: Duration = Duration::from_secs(20);
/// It only bounds a failing test.
const PATIENCE: Duration = Duration::from_secs(300);
const AS_POSTGRES: &str =
    "chroot /debian setpriv --reuid postgres --regid postgres --init-groups env HOME=/tmp";

const SETTINGS: &str = "
scope: lab
name: pg-NODE
restapi: {listen: '10.0.0.NODE:8008', connect_address: '10.0.0.NODE:8008'}
bootstrap:
  dcs: {ttl: 20, loop_wait: 2, retry_timeout: 9, synchronous_mode: true, postgresql: {use_pg_rewind: true}}
  initdb: [data-checksums]
postgresql:
  listen: '*:5432'
  connect_address: '10.0.0.NODE:5432'
  data_dir: /var/lib/hidra/postgres/data
  bin_dir: /usr/lib/postgresql/17/bin
  pg_hba: ['local all all trust', 'host all all all trust', 'host replication all all trust']
  authentication: {superuser: {username: postgres}, replication: {username: replicator}}
  parameters: {shared_buffers: 16MB, unix_socket_directories: /tmp, wal_keep_size: 32MB}
";

fn start(node: Node) -> Result<Process> {
    let settings = blocks("docs/etcd.md", "Patroni", "yaml").concat()
        + &SETTINGS.replace("NODE", &node.id.to_string());
    node.sh(&format!(
        "cat >patroni.yml <<'END'\n{settings}\nEND
        mkdir -p /debian/dev/shm; mount -t tmpfs none /debian/dev/shm
        chroot /debian install -d -o postgres /var/lib/hidra/postgres"
    ))?;
    node.spawn(&format!("exec {AS_POSTGRES} patroni /tmp/patroni.yml >patroni.log 2>&1"))
}

/// Waits for a primary with a synchronous standby, and so many members that run. Returns its node, and
/// the standby's.
fn await_members(node: Node, count: usize) -> Result<(usize, usize)> {
    within(PATIENCE, &format!("a primary and {count} members"), || {
        let listed: Value = node
            .run(&format!("wget -qO- http://10.0.0.{}:8008/cluster", node.id))?
            .stdout
            .parse()
            .unwrap_or_default();
        let members = listed["members"].as_array().into_iter().flatten();
        let running = Vec::from_iter(members.filter(|it| {
            it["state"] == "streaming" || (it["state"] == "running" && it["role"] == "leader")
        }));
        let with_role = |role| {
            running.iter().find(|it| it["role"] == role)?["name"].as_str()?["pg-".len()..]
                .parse()
                .ok()
        };
        Ok(with_role("leader").zip(with_role("sync_standby")).filter(|_| running.len() == count))
    })
}

fn sql(node: Node, server: usize, statement: &str) -> Result<String> {
    let psql = "/usr/lib/postgresql/17/bin/psql -U postgres -qAt";
    Ok(node
        .sh(&format!("exec chroot /debian {psql} -h 10.0.0.{server} -c '{statement}'"))?
        .trim()
        .into())
}

/// Writes to the primary for longer than its lease lasts. Every write must succeed, and the leader's key
/// must be the one that it was.
fn outlast_lease(node: Node, primary: usize, rows: &mut usize) -> Result<()> {
    let leader =
        || -> Result<Value> { Ok(node.sh("hidra-kv --json get /service/lab/leader")?.parse()?) };
    let (before, started, began) =
        (leader()?, sql(node, primary, "select pg_postmaster_start_time()")?, Instant::now());
    until_within(PATIENCE, "the lease's time to pass", || {
        sql(node, primary, "insert into rows default values")?;
        *rows += 1;
        Ok(began.elapsed() > TTL + TTL / 4)
    })?;
    ensure!(leader()?["create_revision"] == before["create_revision"], "the leader's key was lost");
    ensure!(
        sql(node, primary, "select pg_postmaster_start_time()")? == started,
        "the primary was restarted"
    );
    Ok(())
}

#[test]
fn a_switchover_a_failover_and_the_loss_of_store_nodes() -> Result<()> {
    THREE.run(|cluster| {
        let logs = || {
            cluster
                .nodes()
                .filter_map(|it| it.sh("tail -n 25 patroni.log | cut -c1-300").ok())
                .collect::<Vec<_>>()
                .join("\n")
        };
        scenario(cluster).with_context(logs)
    })
}

fn scenario(cluster: &Cluster) -> Result<()> {
    let ([serve, _], lab) = (commands("docs/etcd.md", "Serve the network"), cluster.lab());
    let authority = Authority::create(lab, "ca")?;
    ["server", "client"].iter().try_for_each(|name| authority.issue(lab, name))?;
    let mut store = Store::create(cluster, &serve.replace("10.0.0.1", "10.0.0.NODE"))?;
    let mut patronis = cluster.nodes().map(start).collect::<Result<Vec<_>>>()?;
    let (first, standby) = await_members(cluster.node(1), 3)?;
    sql(cluster.node(1), first, "create table rows (id serial)")?;
    let mut rows = 0;

    let switchover = format!("patronictl -c /tmp/patroni.yml switchover --leader pg-{first} --candidate pg-{standby} --force");
    let said = cluster
        .node(1)
        .spawn(&format!("exec {AS_POSTGRES} {switchover}"))?
        .wait(PATIENCE)?
        .success()?;
    ensure!(said.contains("Successfully switched over"), "{said}");
    let (primary, standby) = await_members(cluster.node(standby), 3)
        .and_then(|it| Some(it).filter(|it| it.0 == standby).context("another leads"))?;
    println!("The switchover has moved the primary from {first} to {primary}.");

    // Patroni is connected to one of them, and one has the serializer.
    for id in 1..=3 {
        store.await_whole()?;
        store.kill(&[id]);
        cluster.node(id).down()?;
        outlast_lease(cluster.node(id % 3 + 1), primary, &mut rows)?;
        cluster.restore()?;
        store.start(&[id])?;
    }
    let bystander = 6 - primary - standby;
    let mut restart = |store: &mut Store, id: usize| {
        cluster.restore()?;
        store.start(&[id])?;
        patronis.push(start(cluster.node(id))?);
        await_members(cluster.node(id), 3)
    };
    lab.kill(bystander)?;
    outlast_lease(cluster.node(standby), primary, &mut rows)?;
    for id in [primary, standby] {
        let log = cluster.node(id).sh("cat patroni.log")?;
        let since =
            log.rfind("promoted self to leader").filter(|_| id == primary).unwrap_or(log.len());
        ensure!(!log[since..].to_lowercase().contains("demot"), "node {id} was demoted");
    }
    let (same, standby) = restart(&mut store, bystander)?;
    ensure!(same == primary, "the primary has moved");
    println!("The loss of each store node has demoted nobody.");

    lab.kill(primary)?;
    let node = cluster.node(standby);
    until_within(PATIENCE, "the standby to be promoted", || {
        Ok(sql(node, standby, "select pg_is_in_recovery()")? == "f")
    })?;
    ensure!(sql(node, standby, "select count(*) from rows")? == rows.to_string(), "rows are lost");
    ensure!(restart(&mut store, primary)?.0 == standby, "the old primary has taken over again");
    println!("The failover to {standby} has kept all {rows} rows.");
    Ok(())
}

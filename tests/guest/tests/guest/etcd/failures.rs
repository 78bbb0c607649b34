//! What a client of the API sees of failures.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra_guest_tests::api::{
    install_client, install_debians, Store, API_BATCH, API_CLIENT, LOOPBACK,
};
use hidra_guest_tests::{Node, NodeFault, PATIENCE};
use hidra_lab::{until, Process};

use super::{fetch, SERVE, THREE};

const NO_LEADER: &str = "etcdserver: no leader";
const TTL: Duration = Duration::from_secs(3);

fn ask(client: &mut Process, line: &str) -> Result<String> {
    client.write_line(line)?;
    Ok(client.next_line(PATIENCE)?.text)
}

fn metric(node: Node, name: &str) -> Result<u64> {
    let metrics = fetch(node, LOOPBACK, "metrics")?;
    Ok(metrics
        .lines()
        .find_map(|line| line.strip_prefix(name))
        .context(metrics.clone())?
        .trim()
        .parse()?)
}

#[test]
fn a_failover_is_hidden_and_each_write_and_event_happens_once() -> Result<()> {
    THREE.run(|cluster| {
        install_client(cluster.lab())?;
        let mut store = Store::create(cluster, SERVE)?;
        let node = cluster.node(3);
        let (mut client, mut watch) =
            (node.spawn(API_BATCH)?, node.spawn(&format!("exec {API_CLIENT} watch {LOOPBACK} 2"))?);
        assert_eq!(ask(&mut client, "put count 0")?, "ok");
        let mut count = 0;
        for loses_power in [false, true] {
            let serializer = store.await_whole()?;
            assert_ne!(serializer, node.id);
            let swaps =
                Vec::from_iter((count..count + 300).map(|it| format!("cas count {it} {}", it + 1)));
            client.write_line(&swaps.join("\n"))?;
            for swap in 0..swaps.len() {
                assert_eq!(client.next_line(PATIENCE)?.text, "ok");
                match (swap, loses_power) {
                    (20, false) => store.kill(&[serializer]),
                    (20, true) => cluster.node(serializer).suffer(NodeFault::Kill)?,
                    _ => {}
                }
            }
            count += swaps.len();
            cluster.restore()?;
            store.start(&[serializer])?;
        }
        for count in 0..=count {
            let expected =
                format!(r#"{{"events":[["count","{count}"]],"revision":{}}}"#, count + 2);
            assert_eq!(watch.next_line(PATIENCE)?.text, expected);
        }
        Ok(())
    })
}

#[test]
fn a_listener_without_a_quorum_says_so_and_serves_again_by_itself() -> Result<()> {
    THREE.run(|cluster| {
        install_client(cluster.lab())?;
        install_debians(cluster.lab(), 3, "etcdctl")?;
        let (mut store, node) = (Store::create(cluster, SERVE)?, cluster.node(3));
        let (mut client, mut patient) =
            (node.spawn(API_BATCH)?, node.spawn(&format!("exec {API_CLIENT} watch {LOOPBACK} 2"))?);
        for is_cut_off in [false, true] {
            // It asks for a leader.
            let watch = node.spawn("exec etcdctl --dial-timeout 60s watch key")?;
            until("both watches", || Ok(metric(node, "etcd_debugging_mvcc_watcher_total")? == 2))?;
            if is_cut_off {
                node.suffer(NodeFault::Isolate)?
            } else {
                store.kill(&[1, 2])
            }
            assert!(watch.wait(PATIENCE)?.stderr.contains(NO_LEADER));
            for request in ["get key", "put key refused"] {
                assert_eq!(
                    ask(&mut client, request)?,
                    format!("error: {NO_LEADER} (the call did not run)")
                );
            }
            node.refuses(
                &format!(
                    "wget -qO- --post-data '{{\"ID\": 1}}' http://{LOOPBACK}/v3/lease/keepalive"
                ),
                &["503"],
            )?;
            assert_eq!(
                (fetch(node, LOOPBACK, "health")?, metric(node, "etcd_server_has_leader")?),
                (String::new(), 0)
            );

            cluster.restore()?;
            store.start(if is_cut_off { &[] } else { &[1, 2] })?;
            store.await_whole()?;
            until("a leader", || Ok(ask(&mut client, "get key")?.starts_with(['n', 'o'])))?;
            assert_eq!(ask(&mut client, "put key accepted")?, "ok");
            assert!(patient.next_line(PATIENCE)?.text.contains("accepted"));
        }
        Ok(())
    })
}

/// The outages have to last longer than the lease, so here time itself is what is waited for.
#[test]
fn a_lease_outlasts_stalled_disks_and_a_lost_quorum_and_then_expires() -> Result<()> {
    THREE.run(|cluster| {
        install_client(cluster.lab())?;
        let (mut store, lab) = (Store::create(cluster, SERVE)?, cluster.lab());
        let mut client = cluster.node(3).spawn(API_BATCH)?;
        let ttl = TTL * hidra_lab::slowdown();
        assert_eq!(ask(&mut client, &format!("lease 1 {}", ttl.as_secs()))?, "ok");

        lab.on_each(|id| lab.stall_disk(id))?;
        client.write_line("renew 1")?;
        thread::sleep(ttl * 3 / 2);
        lab.heal()?;
        assert_eq!(client.next_line(PATIENCE)?.text, "ok");
        assert_eq!(ask(&mut client, "renew 1")?, "ok");

        store.kill(&[1, 2]);
        thread::sleep(ttl * 3 / 2);
        store.spawn(1, "")?;
        let renewal =
            || ask(&mut client, "renew 1").map(|it| Some(it).filter(|it| !it.starts_with("error")));
        assert_eq!(hidra_lab::eventually("a leader", renewal)?, "ok");
        until("the lease to expire", || Ok(ask(&mut client, "leases")? == "ok 0 0"))
    })
}

#[test]
fn a_watcher_that_never_reads_costs_no_memory_and_holds_up_nobody() -> Result<()> {
    const WRITES: usize = 150;
    THREE.run(|cluster| {
        install_client(cluster.lab())?;
        let (store, node) =
            (Store::create(cluster, &format!("{SERVE} --history 1MiB"))?, cluster.node(3));
        let mut stalled = (0..4)
            .map(|_| node.spawn(&format!("exec {API_CLIENT} stall {LOOPBACK}")))
            .collect::<Result<Vec<_>>>()?;
        stalled.iter_mut().try_for_each(|it| it.next_line(PATIENCE).map(drop))?;
        let mut watch = node.spawn(&format!("exec {API_CLIENT} watch {LOOPBACK} 2"))?;
        let mut writer = node.spawn(
            "head -c 400000 /dev/zero >value; while read -r _; do hidra-kv put key <value; done",
        )?;
        let mut resident_after_writes = || {
            for _ in 0..WRITES {
                writer.write_line("")?;
                assert!(watch.next_line(PATIENCE)?.text.contains("revision"));
            }
            let status = node.sh(&format!(
                "awk '/RssAnon/ {{ print $2 }}' /proc/{}/status",
                store.pid(node.id)
            ))?;
            anyhow::Ok(status.trim().parse::<usize>()? << 10)
        };
        let (before, after) = (resident_after_writes()?, resident_after_writes()?);
        assert_eq!(metric(node, "etcd_debugging_mvcc_slow_watcher_total")?, 4);
        assert!(after < before + WRITES * 400_000 / 2, "from {before} to {after} bytes");
        Ok(())
    })
}

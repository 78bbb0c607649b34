//! From etcd to the store by the manual, and from a saved store to a restored one.

use anyhow::{Context, Result};
use hidra_guest_tests::api::{install_debians, Store, LOOPBACK};
use hidra_guest_tests::manual::commands;
use hidra_guest_tests::{Node, PATIENCE};
use hidra_lab::until;
use serde_json::Value;

use super::{fetch, start_etcd, ETCD, SERVE, THREE};

const ETCDCTL: &str = "etcdctl --command-timeout 60s --dial-timeout 60s";

/// The revision, and all keys with their fields.
fn contents(node: Node, address: &str) -> Result<(u64, Value)> {
    let all: Value =
        node.sh(&format!("{ETCDCTL} --endpoints {address} get --from-key '' -w json"))?.parse()?;
    Ok((all["header"]["revision"].as_u64().context("no revision")?, all["kvs"].clone()))
}

#[test]
fn an_import_has_etcds_keys_and_leases_and_goes_on_above_its_revision() -> Result<()> {
    let [import] = commands("docs/etcd.md", "Copy the data");
    let import = import.split(" --cacert").next().unwrap().replace("https://10.0.0.11:2379", ETCD);
    THREE.run(|cluster| {
        install_debians(cluster.lab(), 2, "etcdctl")?;
        let (_store, _etcd, node) = (Store::create(cluster, SERVE)?, start_etcd(cluster, 2)?, cluster.node(2));
        node.sh(&format!(
            r#"post() {{ wget -qO- --post-data "$2" http://{ETCD}/v3/$1; }}
            post lease/grant '{{"ID": 5, "TTL": 900}}'; post lease/grant '{{"ID": 6, "TTL": 800}}'
            post kv/put '{{"key": "/wA=", "value": "AP8=", "lease": 5}}'
            for round in 1 2; do
                (echo; for it in $(seq 120); do echo "put key-$it $round"; done; echo; echo) | {ETCDCTL} --endpoints {ETCD} txn
            done
            for it in 1 2 3; do head -c 700000 /dev/urandom | {ETCDCTL} --endpoints {ETCD} put large-$it; done"#
        ))?;
        node.refuses("hidra-kv import 127.0.0.1:9", &["cannot connect to 127.0.0.1:9"])?;
        assert!(node.sh(&import)?.starts_with("imported 124 keys and 2 leases"));

        let ((ours, our_keys), (theirs, their_keys)) = (contents(node, LOOPBACK)?, contents(node, ETCD)?);
        assert!(ours > theirs && our_keys == their_keys);
        assert!(node.sh(&format!("{ETCDCTL} lease timetolive 6"))?.contains("TTL(800s)"));
        node.refuses(&import, &["has keys or leases"])?;
        node.sh(&format!("{ETCDCTL} lease revoke 5; hidractl objects kv --compare"))?;
        assert_eq!(node.sh("hidra-kv list --keys-only")?.lines().count(), 123);
        Ok(())
    })
}

#[test]
fn revisions_go_on_above_all_earlier_ones_after_a_restore_and_watchers_are_told() -> Result<()> {
    THREE.run(|cluster| {
        install_debians(cluster.lab(), 2, "etcdctl")?;
        let (mut store, node) = (Store::create(cluster, SERVE)?, cluster.node(2));
        node.sh("hidra-kv put colour green")?;
        cluster.node(1).sh("hidractl save kv backup")?;
        let saved = contents(node, LOOPBACK)?.1;
        for _ in 0..2 {
            node.sh("hidra-kv put colour red; hidra-kv put colour blue")?;
            let (before, _) = contents(node, LOOPBACK)?;
            store.kill(&[1, 2, 3]);
            until("the replicas to go", || {
                Ok(cluster.node(1).sh("hidractl --json groups")?.trim() == "[]")
            })?;
            store.spawn(1, "--restore backup")?;
            store.await_serving(1)?;
            store.start(&[2, 3])?;
            until("the listener", || Ok(!fetch(node, LOOPBACK, "health")?.is_empty()))?;
            let (after, keys) = contents(node, LOOPBACK)?;
            assert!(after > before && keys == saved, "{before}, {after}, {keys}");
            let watch = node
                .spawn(&format!("exec {ETCDCTL} watch colour --rev {}", before + 1))?
                .wait(PATIENCE)?;
            assert!(watch.stderr.contains("compacted"), "{watch:?}");
        }
        Ok(())
    })
}

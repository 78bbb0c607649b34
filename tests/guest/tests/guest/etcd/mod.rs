//! `hidra-kv` behind etcd's API, with Debian's etcd and etcdctl.

mod etcdctl;
mod failures;
mod moving;
mod tls;

use std::time::Duration;

use anyhow::Result;
use hidra_guest_tests::api::{install_client, install_debians, Store, API_CLIENT, LOOPBACK};
use hidra_guest_tests::{Cluster, Fixture, Node, Timing};
use hidra_lab::{until, Lab, Process};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder().memory_mib(640), Timing::PATIENT));

const SERVE: &str = "hidra-kv serve --insecure --listen 10.0.0.NODE:2379 --listen 127.0.0.1:2379 \
    --name kv-NODE --advertise-client-urls http://10.0.0.NODE:2379";
/// Where Debian's etcd listens.
const ETCD: &str = "127.0.0.1:3379";

/// Starts Debian's etcd, alone in its cluster.
fn start_etcd(cluster: &Cluster, id: usize) -> Result<Process> {
    install_debians(cluster.lab(), id, "etcd")?;
    let node = cluster.node(id);
    let etcd = node.spawn(&format!(
        "exec etcd --listen-client-urls http://{ETCD} --advertise-client-urls http://{ETCD} \
            --listen-peer-urls http://127.0.0.1:3380 >etcd.log 2>&1"
    ))?;
    until("etcd to serve", || Ok(fetch(node, ETCD, "health")?.contains("true")))?;
    Ok(etcd)
}

/// The body of a page, which is empty unless its status is 200.
fn fetch(node: Node, address: &str, page: &str) -> Result<String> {
    Ok(node.run(&format!("exec wget -qO- 'http://{address}/{page}'"))?.stdout)
}

/// etcd grows with each seed, and would outgrow its guest.
#[test]
fn random_requests_get_the_same_answers_errors_and_events_as_from_etcd() -> Result<()> {
    let seeds = hidra_lab::repetitions(12, 40);
    (0..hidra_lab::repetitions(1, 10)).try_for_each(|piece| compare_with_etcd(piece * seeds, seeds))
}

fn compare_with_etcd(from: usize, seeds: usize) -> Result<()> {
    THREE.run(|cluster| {
        install_client(cluster.lab())?;
        let (_store, _etcd) = (Store::create(cluster, SERVE)?, start_etcd(cluster, 2)?);
        let compare = |seeds| {
            let command = format!(
                "exec {API_CLIENT} compare {LOOPBACK} {ETCD} --from {from} --seeds {seeds}"
            );
            anyhow::Ok(cluster.node(2).spawn(&command)?.wait(Duration::from_secs(1100))?)
        };
        let report = compare(seeds)?.success()?;
        println!("{report}");
        let kinds = [
            "answers",
            "events",
            "compacted watchers",
            "key is not provided",
            "key not found",
            "value is provided",
            "lease is provided",
            "too many operations",
            "duplicate key",
            "has been compacted",
            "future revision",
            "space exceeded",
            "lease not found",
            "lease already exists",
            "too large lease TTL",
            "request is too large",
            "larger than max",
            "requests in JSON",
        ];
        for kind in kinds {
            assert!(
                report.lines().any(|it| it.contains(kind) && !it.starts_with("0 ")),
                "no {kind}:\n{report}"
            );
        }
        // The comparison can fail.
        cluster.node(2).sh("hidra-kv put a differs")?;
        assert!(compare(1)?.stderr.contains("differ"));
        Ok(())
    })
}

//! Debian's `etcdctl`, unchanged.

use std::time::Duration;

use anyhow::{Context, Result};
use hidra_guest_tests::api::{install_debians, Store, LOOPBACK};
use hidra_guest_tests::{Node, PATIENCE};
use hidra_lab::{until, Process, Signal};

use super::{fetch, SERVE, THREE};

fn with_etcdctl(flags: &str, scenario: impl FnOnce(Node) -> Result<()>) -> Result<()> {
    THREE.run(|cluster| {
        install_debians(cluster.lab(), 2, "etcdctl")?;
        let _store = Store::create(cluster, &format!("{SERVE} {flags}"))?;
        scenario(cluster.node(2))
    })
}

fn etcdctl(node: Node, arguments: &str) -> Result<String> {
    node.sh(&format!("exec 2>&1 etcdctl --command-timeout 60s --dial-timeout 60s {arguments}"))
}

fn start(node: Node, arguments: &str) -> Result<Process> {
    node.spawn(&format!("exec etcdctl --dial-timeout 60s {arguments}"))
}

fn lines<const N: usize>(process: &mut Process) -> Result<[String; N]> {
    let lines =
        (0..N).map(|_| Ok(process.next_line(PATIENCE)?.text)).collect::<Result<Vec<_>>>()?;
    Ok(lines.try_into().expect("there are so many"))
}

fn refusal(node: Node, arguments: &str) -> Result<String> {
    let output =
        node.run(&format!("exec etcdctl --command-timeout 60s --dial-timeout 60s {arguments}"))?;
    assert_ne!(output.status, 0, "{output:?}");
    Ok(output.stderr)
}

#[test]
fn keys_transactions_watches_leases_and_compaction() -> Result<()> {
    with_etcdctl("", |node| {
        let mut watch = start(node, "watch --prefix --rev 2 fruit/")?;
        assert_eq!(etcdctl(node, "put fruit/apple red")?, "OK\n");
        node.sh("hidra-kv put fruit/lime green; hidra-kv put fruit/apple yellow")?;
        assert_eq!(
            etcdctl(node, "get --prefix fruit/")?,
            "fruit/apple\nyellow\nfruit/lime\ngreen\n"
        );
        assert_eq!(etcdctl(node, "get --rev 2 --print-value-only fruit/apple")?, "red\n");
        let script = r#"printf 'value("fruit/lime") = "green"\n\nput fruit/plum blue\n\ndel fruit/lime\n\n'"#;
        assert_eq!(
            node.sh(&format!("{script} | etcdctl --command-timeout 60s txn"))?,
            "SUCCESS\n\nOK\n"
        );
        assert_eq!(node.sh("hidra-kv get fruit/plum")?, "blue\n");
        assert_eq!(etcdctl(node, "del fruit/lime")?, "1\n");
        let expected = "PUT fruit/apple red PUT fruit/lime green PUT fruit/apple yellow PUT fruit/plum blue DELETE fruit/lime ";
        assert_eq!(lines::<15>(&mut watch)?.join(" "), expected);

        let lease =
            etcdctl(node, "lease grant 600")?.split(' ').nth(1).context("no id")?.to_owned();
        etcdctl(node, &format!("put --lease {lease} fruit/fig brown"))?;
        assert!(etcdctl(node, &format!("lease keep-alive --once {lease}"))?.contains("TTL(600)"));
        assert!(etcdctl(node, &format!("lease timetolive --keys {lease}"))?.contains("[fruit/fig]"));
        assert!(etcdctl(node, "lease list")?.contains(&lease));
        etcdctl(node, &format!("lease revoke {lease}"))?;
        assert_eq!(lines::<6>(&mut watch)?.join(" "), "PUT fruit/fig brown DELETE fruit/fig ");
        node.sh("hidra-kv put fruit/pear green --ttl 1s")?;
        assert_eq!(lines::<6>(&mut watch)?.join(" "), "PUT fruit/pear green DELETE fruit/pear ");

        assert_eq!(etcdctl(node, "compact 4")?, "compacted revision 4\n");
        for request in ["get --rev 3 fruit/apple", "watch --rev 3 fruit/apple"] {
            assert!(refusal(node, request)?.contains("required revision has been compacted"));
        }
        Ok(())
    })
}

#[test]
fn a_lock_and_an_election_go_to_one_after_the_other() -> Result<()> {
    with_etcdctl("", |node| {
        for (name, commands) in
            [("door", ["lock door", "lock door"]), ("chair", ["elect chair ada", "elect chair bo"])]
        {
            let mut first = start(node, commands[0])?;
            let [first_key] = lines(&mut first)?;
            let mut second = start(node, &format!("--endpoints 10.0.0.3:2379 {}", commands[1]))?;
            until("the second to queue", || {
                Ok(node.sh(&format!("hidra-kv list {name}"))?.lines().count() == 2)
            })?;
            let released = std::time::Instant::now();
            first.signal(Signal::SIGINT);
            let line = second.next_line(PATIENCE)?;
            assert!(
                line.arrived > released && line.text.starts_with(name) && line.text != first_key,
                "{line:?}"
            );
            if name == "chair" {
                assert_eq!(lines::<2>(&mut start(node, "elect --listen chair")?)?[1], "bo");
            }
        }
        Ok(())
    })
}

#[test]
fn members_health_status_metrics_and_what_is_not_offered() -> Result<()> {
    with_etcdctl("", |node| {
        let member = |id| format!("{id}, started, kv-{id}, , http://10.0.0.{id}:2379, false\n");
        assert_eq!(etcdctl(node, "member list")?, [1, 2, 3].map(member).concat());
        assert_eq!(etcdctl(node, "endpoint health --cluster")?.matches("is healthy").count(), 3);
        let status = etcdctl(node, "endpoint status --cluster")?;
        let leads = Vec::from_iter(status.lines().map(|line| line.split(", ").nth(4)));
        assert!(
            leads == [Some("true"), Some("false"), Some("false")] && status.contains("3.5.16"),
            "{status}"
        );

        assert!(fetch(node, LOOPBACK, "version")?.contains(r#""etcdserver":"3.5.16""#));
        assert!(fetch(node, LOOPBACK, "health")?.contains(r#""health":"true""#));
        assert_eq!(fetch(node, LOOPBACK, "readyz")?, "ok\n");
        let metrics = fetch(node, LOOPBACK, "metrics")?;
        assert!(
            metrics.contains("\netcd_server_has_leader 1\n")
                && metrics.contains("\netcd_server_is_leader 0\n"),
            "{metrics}"
        );
        node.refuses(&format!("wget -qO- --header 'Origin: http://localhost' --header 'Content-Type: application/grpc' --post-data '{{}}' http://{LOOPBACK}/v3/kv/put"), &["403"])?;

        for request in [
            "user list",
            "auth enable",
            "member add x --peer-urls http://10.0.0.9:2380",
            "move-leader 2 --endpoints 10.0.0.1:2379",
            "snapshot save file",
        ] {
            let said = refusal(node, request)?;
            assert!(
                said.contains("Unimplemented") && said.contains("hidra-kv does not offer"),
                "{said}"
            );
        }
        Ok(())
    })
}

#[test]
fn a_store_past_its_quota_recovers_by_etcds_steps() -> Result<()> {
    with_etcdctl("--quota-backend-bytes 3MB", |node| {
        let put = "put large <large";
        node.sh("head -c 900000 /dev/urandom >large")?;
        (0..3).try_for_each(|_| etcdctl(node, put).map(drop))?;
        assert!(refusal(node, put)?.contains("database space exceeded"));
        assert!(refusal(node, "--endpoints 10.0.0.3:2379 put small 1")?
            .contains("database space exceeded"));
        assert_eq!(etcdctl(node, "alarm list")?, "memberID:2 alarm:NOSPACE \n");
        assert_eq!(fetch(node, LOOPBACK, "health")?, "");
        ["compact 4", "defrag", "alarm disarm", put]
            .iter()
            .try_for_each(|it| etcdctl(node, it).map(drop))?;
        node.sh("hidra-kv get --raw large | cmp - large").map(drop)
    })
}

/// Its verdict on rate and latency is about the host as much as the store, so `make bench` has those.
#[test]
fn check_perf_runs_without_an_error_and_cleans_up() -> Result<()> {
    with_etcdctl("", |node| {
        let check = start(node, "--command-timeout 60s check perf --auto-compact --auto-defrag")?;
        let output = check.wait(Duration::from_secs(300))?;
        // A line that finds a request slow has neither word of a verdict, only its subject.
        let subjects = ["Throughput", "Slowest request", "Stddev", "PASS", "FAIL"];
        let verdicts = Vec::from_iter(
            output.stdout.lines().filter(|line| subjects.iter().any(|it| line.contains(it))),
        );
        println!("{verdicts:#?}");
        assert!(
            verdicts.len() == 4 && !output.stdout.contains("too many errors"),
            "{verdicts:?}: {}",
            output.stderr
        );
        assert!(
            output.stdout.contains("Compacted with revision")
                && output.stdout.contains("Defragmented")
        );
        assert_eq!(node.sh("hidra-kv list")?, "");
        Ok(())
    })
}

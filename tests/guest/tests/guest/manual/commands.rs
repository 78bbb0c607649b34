//! The blocks of shell commands. Only placeholders and the paths of a checkout are replaced.

use anyhow::Result;
use hidra_guest_tests::manual::{blocks, commands, REPOSITORY};
use hidra_guest_tests::{Cluster, Node};
use hidra_lab::{mac_address, Lab};

use crate::manual::{await_line, await_output, start, stop, terminate, THREE};

/// Stands in for the operator's own programs, and says when it runs.
fn provide(node: Node, program: &str, rest: &str) -> Result<()> {
    let script = format!("#!/bin/sh\necho \"{program} runs\"\n{rest}\n");
    let path = format!("/usr/local/bin/{program}");
    node.sh(&format!("mkdir -p /usr/local/bin; printf %s '{script}' >{path}; chmod +x {path}"))?;
    Ok(())
}

fn copy_to_others(lab: &Lab, folder: &str) -> Result<()> {
    let archive = lab.sh(1, &format!("tar -c -C {folder} . | base64"))?;
    let unpack = format!("mkdir -p {folder}; echo '{archive}' | base64 -d | tar -x -C {folder}");
    (2..=3).try_for_each(|id| Ok(lab.sh(id, &unpack).map(drop)?))
}

fn change_the_view(cluster: &Cluster) -> Result<()> {
    cluster.node(3).down()?;
    cluster.restore().map(drop)
}

#[test]
fn a_first_cluster_on_the_module_and_on_the_daemon() -> Result<()> {
    let lab = Lab::builder().bare().boot()?;
    let on_each = |command: &str| lab.on_each(|id| lab.sh(id, command));
    let fill_in = |command: String| {
        let command = command.replace("target/module", "/lib/modules").replace("eth1", "eth0");
        command.replace("MAC1 MAC2 MAC3", &[1, 2, 3].map(mac_address).join(" "))
    };

    let [_build, _install, insmod, link, init, up, wait, step, elect] =
        commands("README.md", "On real nodes").map(fill_in);
    on_each(&format!("{insmod}\n{link}"))?;
    lab.sh(1, &init)?;
    copy_to_others(&lab, "/etc/hidra")?;
    on_each(&format!("{up}\n{wait}"))?;
    for program in ["recover", "server"] {
        lab.put(1, b"#!/bin/sh\necho runs\n", &format!("/usr/local/bin/{program}"), 0o755)?;
    }
    await_line(&mut lab.spawn(1, &["sh", "-c", &format!("exec {elect}")])?, "runs")?;
    let mut step = lab.spawn(1, &["sh", "-c", &format!("exec 2>&1 {step}")])?;
    await_line(&mut step, "registered step 10")?;
    lab.sh(3, "hidractl down")?;
    await_line(&mut step, "runs")?;
    on_each("hidractl down")?;

    let [init, export, daemon, up] = commands("docs/hidrad.md", "A cluster of hosts");
    lab.on_each(|id| lab.sh(id, &format!("ip address add 192.0.2.{id}/24 dev eth0")))?;
    lab.sh(1, &init)?;
    copy_to_others(&lab, "/root/hidra")?;
    let mut daemons = lab.on_each(|id| {
        lab.spawn(id, &["sh", "-c", &format!("exec 2>&1; {export}\n{daemon}\nwait")])
    })?;
    daemons.iter_mut().try_for_each(|daemon| await_line(daemon, "listening on"))?;
    let statuses = on_each(&format!("{export}\n{up}\n{wait}"))?;
    assert!(statuses.iter().all(|status| status.contains("daemon")), "{statuses:?}");
    Ok(lab.finish()?)
}

#[test]
fn configurations_from_the_page_and_from_corosync() -> Result<()> {
    let example = blocks("docs/configuration.md", "Configuration", "toml").concat()
        + &blocks("docs/fencing.md", "Fencing", "toml").concat();
    let [import] = commands("docs/operating.md", "Move over from Corosync");
    THREE.run(|cluster| {
        let (lab, node) = (cluster.lab(), cluster.node(1));
        lab.put(1, example.as_bytes(), "/tmp/page/hidra.toml", 0o644)?;
        let check = "export HIDRA_CONFIG=/tmp/page/hidra.toml; hidractl keygen; hidractl check";
        assert!(node.sh(check)?.contains("Watchdog: /dev/watchdog"));

        let sample = format!("{REPOSITORY}/userspace/hidractl/tests/corosync.conf");
        lab.put_file(1, sample, "/etc/corosync/corosync.conf")?;
        let answers = [1, 2, 3].map(mac_address).join(" ");
        node.sh(&format!(
            "export HIDRA_CONFIG=/tmp/moved/hidra.toml
            printf '%s\\n' {answers} eth0 | {import}
            hidractl check"
        ))?;
        Ok(())
    })
}

#[test]
fn rotating_the_keys_and_a_rolling_upgrade() -> Result<()> {
    THREE.run(|cluster| {
        let lab = cluster.lab();
        let [rotate, retire] = commands("docs/operating.md", "Rotate the keys");
        for (command, keys) in [(rotate, 2), (retire, 1)] {
            lab.sh(1, &command)?;
            copy_to_others(lab, "/etc/hidra")?;
            for node in cluster.nodes() {
                assert!(node
                    .sh("hidractl --json reload")?
                    .contains(&format!("\"key_count\":{keys}")));
            }
        }
        let upgrade = blocks("docs/operating.md", "A rolling upgrade", "sh").concat();
        cluster
            .nodes()
            .try_for_each(|node| node.sh(&format!("cd /lib/modules\n{upgrade}")).map(drop))
    })
}

#[test]
fn steps_and_elections() -> Result<()> {
    let [step] = commands("docs/hidractl.md", "step");
    let [elect] = commands("docs/failover.md", "Failover");
    THREE.run(|cluster| {
        let node = cluster.node(1);
        provide(node, "recover-journals", "")?;
        provide(node, "scheduler", "exec sleep 1000")?;

        let (mut step, mut elect) = (start(node, &step)?, start(node, &elect)?);
        await_line(&mut elect, "scheduler runs")?;
        await_line(&mut step, "registered step 10")?;
        change_the_view(cluster)?;
        await_line(&mut step, "recover-journals runs")?;
        stop(cluster, [step, elect])
    })
}

#[test]
fn a_store_is_used_saved_resumed_and_restored() -> Result<()> {
    let [_install, create, join, put, get] = commands("docs/kv.md", "hidra-kv");
    let [save, restore, compare] = commands("docs/replicas.md", "Saving");
    let [create_checked] = commands("docs/styles.md", "Styles and transactions");
    THREE.run(|cluster| {
        let client = cluster.node(3);
        let serve = |first: &str| -> Result<_> {
            let mut first = start(client, first)?;
            await_line(&mut first, "serving kv")?;
            let mut second = start(cluster.node(2), &join)?;
            await_line(&mut second, "serving kv")?;
            Ok([first, second])
        };
        let replicas = serve(&create)?;
        client.sh(&format!("{put}\n{save}\nhidra-kv put colour blue"))?;
        terminate(cluster, replicas)?;

        let mut replicas = [start(client, &create)?, start(cluster.node(2), &join)?];
        replicas.iter_mut().try_for_each(|replica| await_line(replica, "serving kv"))?;
        assert_eq!(client.sh(&get)?, "blue\n");
        terminate(cluster, replicas)?;

        let replicas = serve(&restore)?;
        assert_eq!(client.sh(&get)?, "green\n");
        client.sh(&compare)?;
        stop(cluster, replicas)?;

        let replicas = serve(&create_checked)?;
        await_output(client, "hidractl objects", "checked")?;
        stop(cluster, replicas)
    })
}

#[test]
fn a_store_is_watched_locked_and_called_in_json() -> Result<()> {
    let [watch] = commands("docs/kv.md", "Revisions and watches");
    let [with_lock] = commands("docs/kv.md", "A command under a lock");
    let [serve, _, post] = commands("docs/etcd.md", "etcd's API");
    THREE.run(|cluster| {
        let node = cluster.node(1);
        let mut replica = start(node, &serve)?;
        await_line(&mut replica, "serving kv")?;
        let mut watch = start(cluster.node(2), &format!("{watch} --from 2"))?;
        provide(node, "backup", "hidra-kv put jobs/backup done")?;
        assert_eq!(node.sh(&with_lock)?, "backup runs\n");
        await_line(&mut watch, "2\tput\tjobs/backup\tdone")?;
        node.sh("hidra-kv put colour green")?;
        assert!(node.sh(&post.replace("curl -d", "wget -qO- --post-data"))?.contains("Z3JlZW4="));
        stop(cluster, [watch, replica])
    })
}

#[test]
fn a_backup_is_restored_and_lost_replicas_are_dropped() -> Result<()> {
    const PAGE: &str = "docs/durability.md";
    let [save, restore, join] = commands(PAGE, "Backup and restore");
    let [explain, drop_replicas] = commands(PAGE, "Going on without a replica");
    THREE.run(|cluster| {
        let node = cluster.node(1);
        let serve = |first: &str| -> Result<Vec<_>> {
            let serve_on = |(node, command)| {
                let mut replica = start(node, command)?;
                await_line(&mut replica, "serving kv").map(|()| replica)
            };
            cluster.nodes().zip([first, &join, &join]).map(serve_on).collect()
        };
        let replicas = serve("hidra-kv serve --create")?;
        node.sh(&format!(
            "mkdir -p /srv/backup; hidra-kv put colour green; {save}; hidra-kv put colour blue"
        ))?;
        terminate(cluster, replicas)?;

        let replicas = serve(&restore)?;
        assert_eq!(node.sh("hidra-kv get colour")?, "green\n");
        terminate(cluster, replicas)?;

        let mut survivor = start(node, &join)?;
        await_output(node, "hidractl objects", "dormant")?;
        node.refuses(&explain, &["--yes"])?;
        node.sh(&drop_replicas)?;
        await_line(&mut survivor, "serving kv")?;
        assert_eq!(node.sh("hidra-kv get colour")?, "green\n");
        stop(cluster, [survivor])
    })
}

#[test]
fn broadcast_metrics_and_another_module() -> Result<()> {
    let [listen, send] = commands("docs/broadcast.md", "Ordered broadcast");
    let [print, serve] = commands("docs/monitoring.md", "Prometheus");
    let [insmod, read] = commands("docs/module.md", "Other modules");
    THREE.run(|cluster| {
        let node = cluster.node(1);
        let mut listener = start(node, &listen)?;
        await_line(&mut listener, "joined")?;
        cluster.node(2).sh(&send)?;
        await_line(&mut listener, "hello")?;

        assert!(node.sh(&print)?.contains("\nhidra_open 1\n"));
        let server = start(node, &serve)?;
        await_output(
            node,
            "wget -qO- http://127.0.0.1:9740/metrics",
            "\nhidra_objects_listed 1\n",
        )?;

        node.sh(&insmod.replace("target/module/examples/module", "/lib/modules"))?;
        let view = node.status()?.view;
        assert!(node.sh(&read)?.contains(&view.to_string()));
        node.sh("rmmod hidra_example")?;
        stop(cluster, [listener, server])
    })
}

//! A rolling upgrade from the last release to this tree. See `make test-upgrade`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use hidra_guest_tests::{
    compile_c_against, eventually, Cluster, Mesh, Node, Observer, Timing, PATIENCE,
};
use hidra_lab::{Lab, Process, Signal};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const FILES: &str = "cat /etc/hidra/hidra.toml /etc/hidra/hidra.key | md5sum";

fn release() -> Result<PathBuf> {
    env::var_os("HIDRA_RELEASE_TREE").map(PathBuf::from).context("run `make test-upgrade`")
}

fn boot(nodes: usize) -> Result<Cluster> {
    Cluster::boot(Lab::builder().nodes(nodes).image(release()?.join("target/lab")), Timing::PATIENT)
}

/// Does what a package does. The release's `hidra-traffic` stays, as a user's program would.
fn install(cluster: &Cluster, id: usize) -> Result<()> {
    for (built, installed) in [
        ("toolchain/release/hidractl", "/usr/bin/hidractl"),
        ("module/hidra.ko", "/lib/modules/hidra.ko"),
    ] {
        cluster.lab().put_file(id, format!("{REPOSITORY}/target/{built}"), "/tmp/new")?;
        cluster.node(id).sh(&format!("mv /tmp/new {installed}"))?;
    }
    Ok(())
}

fn number(node: Node, field: &str) -> Result<u64> {
    let status: serde_json::Value = serde_json::from_str(&node.sh("exec hidractl status --json")?)?;
    status[field].as_u64().context("no such field")
}

fn contend(node: Node) -> Result<Process> {
    node.spawn("exec hidractl elect service -- reporter")
}

#[test]
fn a_cluster_is_upgraded_one_node_at_a_time_while_it_works() -> Result<()> {
    let cluster = boot(3)?;
    let (mut observer, mut contenders) = (Observer::default(), BTreeMap::new());
    for node in cluster.nodes() {
        assert_eq!([number(node, "abi")?, number(node, "wire_version")?], [1, 1]);
        node.install("reporter")?;
        observer.watch(node)?;
        contenders.insert(node.id, contend(node)?);
    }
    let files = cluster.node(1).sh(FILES)?;
    let mut mesh = Mesh::paced(&cluster, "0..3000", Duration::from_millis(20))?;

    // A slave, the master, and the last of the release.
    for id in [2, 1, 3] {
        let (node, before) = (cluster.node(id), cluster.agree_on_all()?);
        let run = observer.await_run_after(0)?;
        mesh.await_more(20)?;
        install(&cluster, id)?;
        let contender = contenders.remove(&id).context("no contender")?;
        contender.signal(Signal::SIGTERM);
        contender.wait(PATIENCE)?.success()?;
        let (receiver, sender) = mesh.remove(id);
        sender.finish()?;
        receiver.finish()?;
        node.sh("hidractl down; rmmod hidra")?;

        observer.await_run_after(if run.node == id { run.token } else { 0 })?;
        mesh.await_more(20)?;
        node.sh("insmod /lib/modules/hidra.ko; hidractl up")?;
        let after = cluster.agree_on_all()?;
        assert_eq!(after.member(id).incarnation, before.member(id).incarnation + 1);
        for other in cluster.lab().nodes().filter(|&other| other != id) {
            assert_eq!(after.member(other), before.member(other), "node {other} was disturbed");
        }
        assert_eq!((number(node, "abi")?, node.sh(FILES)?), (2, files.clone()));
        mesh.add(id)?;
        contenders.insert(id, contend(node)?);
    }

    mesh.await_more(20)?;
    mesh.finish(&[])?;
    for node in cluster.nodes() {
        eventually("the new wire version", || {
            Ok((number(node, "wire_version")? == 2).then_some(()))
        })?;
        assert_eq!(
            [node.counter("/rejected_malformed")?, node.counter("/rejected_forged")?],
            [0; 2]
        );
    }
    observer.verdict()?;
    cluster.audit()?;
    Ok(cluster.lab().expect_no_kernel_warning()?)
}

#[test]
fn the_releases_programs_run_on_the_new_module() -> Result<()> {
    let (cluster, release) = (boot(1)?, release()?);
    let node = cluster.node(1);
    cluster.lab().put_file(
        1,
        format!("{REPOSITORY}/target/module/hidra.ko"),
        "/lib/modules/hidra.ko",
    )?;
    node.sh(
        "hidractl down; rmmod hidra; insmod /lib/modules/hidra.ko; hidractl up; hidractl wait",
    )?;
    let build = |source: &Path, name: &str| -> Result<()> {
        let program = compile_c_against(&release.join("include"), source)?;
        Ok(cluster.lab().put(1, &program, &format!("/tmp/{name}"), 0o755)?)
    };
    for name in ["member", "unprivileged"] {
        build(&release.join(format!("tests/guest/programs/{name}.c")), name)?;
    }
    assert_eq!(node.sh("member web </dev/null")?, "joined\n");
    node.sh("/usr/bin/setpriv --reuid 1000 unprivileged")?;
    assert_eq!(node.sh("hidractl elect web -- echo elected")?, "elected\n");
    assert!(fs::read_to_string(release.join("include/hidra.h"))?.contains("ABI_VERSION 1\n"));
    Ok(cluster.lab().expect_no_kernel_warning()?)
}

//! The tutorial's server and client, built as its reader would, on three guests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{ensure, Result};
use hidra_guest_tests::{eventually, Cluster, Fixture, Timing, PATIENCE};
use hidra_lab::{Lab, Process, Signal};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder().nodes(3), Timing::PATIENT));

const PROGRAMS: [&str; 2] = ["counter-server", "counter-client"];

/// Builds a copy of the example that no workspace has, and returns the folder of its programs.
fn build_outside() -> Result<PathBuf> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let tutorial = fs::read_to_string(repository.join("docs/tutorial.md"))?;
    let project = tempfile::tempdir()?;
    fs::create_dir_all(project.path().join("src/bin"))?;
    fs::copy(repository.join("Cargo.lock"), project.path().join("Cargo.lock"))?;
    let sources = PROGRAMS.map(|name| format!("src/bin/{name}.rs"));
    for file in ["Cargo.toml", "build.rs", "counter.idl", &sources[0], &sources[1]] {
        let text = fs::read_to_string(repository.join("examples/counter").join(file))?;
        ensure!(tutorial.contains(&text), "the tutorial does not show {file} as it is");
        ensure!(text.lines().count() < 40, "{file} is too long for a first look");
        let text = text.replace("../..", &repository.to_string_lossy());
        fs::write(project.path().join(file), text)?;
    }
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tutorial");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--config=profile.dev.debug=false", "--target-dir"]);
    let output = cargo.arg(&target).env("CARGO_INCREMENTAL", "0").current_dir(&project).output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && !messages.contains("warning"), "{messages}");
    Ok(target.join("debug"))
}

fn serve(cluster: &Cluster, id: usize) -> Result<Process> {
    let mut server = cluster.node(id).spawn("exec counter-server")?;
    ensure!(server.next_line(PATIENCE)?.text.starts_with(&format!("serving at {id}.")));
    Ok(server)
}

/// Stops the server, and returns a client whose call has reached it.
fn call_in_vain(cluster: &Cluster, server: &Process, id: usize) -> Result<Process> {
    server.signal(Signal::SIGSTOP);
    let reference = cluster.node(id).sh("hidractl --json ports")?;
    let address = &serde_json::from_str::<serde_json::Value>(&reference)?[0]["address"];
    let unread = || -> Result<u64> {
        let ports: serde_json::Value = cluster.node(id).sh("hidractl --json ports")?.parse()?;
        Ok(ports[0]["inbound_bytes"].as_u64().unwrap_or(0))
    };
    let (before, [node, joined, port]) =
        (unread()?, ["node", "joined", "port"].map(|it| &address[it]));
    // Any object of that process will do, since it reads nothing.
    let call = format!("exec hidractl call hidra:1:{node}.{joined}.{port}:1 value --timeout 1h");
    let client = cluster.node(3).spawn(&call)?;
    eventually("the call to arrive", || Ok((unread()? > before).then_some(())))?;
    Ok(client)
}

fn expect_gone(client: Process) -> Result<()> {
    let output = client.wait(PATIENCE)?;
    let phrases = ["process has ended, or node", "(the call may have run)"];
    ensure!(
        output.status == 1 && phrases.iter().all(|it| output.stderr.contains(it)),
        "{output:?}"
    );
    Ok(())
}

#[test]
fn the_counter_is_called_across_guests_until_its_process_or_node_goes() -> Result<()> {
    let programs = build_outside()?;
    THREE.run(|cluster| {
        let lab = cluster.lab();
        for (id, name) in [(1, 0), (2, 0), (2, 1), (3, 1)].map(|(id, at)| (id, PROGRAMS[at])) {
            lab.put_file(id, programs.join(name), &format!("/tmp/{name}"))?;
        }
        let server = serve(cluster, 1)?;
        assert_eq!(cluster.node(2).sh("counter-client 5")?, "the counter is at 5\n");
        assert_eq!(cluster.node(3).sh("counter-client -9")?, "the counter is only at 5\n");
        assert!(cluster
            .node(3)
            .sh("hidractl objects --timeout 90")?
            .contains("counter  Counter    1 "));
        assert_eq!(cluster.node(3).sh(r#"hidractl call counter add '{"amount": 2}'"#)?, "7\n");
        cluster.node(2).refuses("counter-server", &["AlreadyBound"])?;

        let client = call_in_vain(cluster, &server, 1)?;
        server.signal(Signal::SIGKILL);
        expect_gone(client)?;
        cluster.node(2).refuses("counter-client 1", &["no object is named \"counter\""])?;

        let server = serve(cluster, 2)?;
        assert_eq!(cluster.node(3).sh("counter-client 1")?, "the counter is at 1\n");
        let client = call_in_vain(cluster, &server, 2)?;
        lab.kill(2)?;
        expect_gone(client)
    })
}

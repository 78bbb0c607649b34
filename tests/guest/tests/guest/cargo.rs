//! The committed crates, as cargo's users get them.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{ensure, Context, Result};
use hidra_guest_tests::manual::{commands, REPOSITORY};
use nix::sys::signal::{kill, Signal};
use nix::unistd::Pid;

/// A shell outside the checkout, that finds what cargo installs there first.
fn shell(home: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("PATH=$PWD/bin:$PATH\n{script}")]).current_dir(home);
    command.env("CARGO_INSTALL_ROOT", home).env("CARGO_TARGET_DIR", home.join("target"));
    command
}

fn run(home: &Path, script: &str) -> Result<String> {
    let output = shell(home, script).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`{script}` failed");
    Ok(String::from_utf8(output.stdout)?)
}

struct Server {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Server {
    fn start(home: &Path, script: &str) -> Result<Self> {
        let mut child = shell(home, script).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Ok(Self { child, lines })
    }

    fn line(&mut self) -> Result<String> {
        Ok(self.lines.next().context("it has ended")??)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM);
        let _ = self.child.wait();
    }
}

#[test]
fn the_tools_install_from_git_and_run_a_store() -> Result<()> {
    let home = tempfile::tempdir()?;
    let home = home.path();
    let [install] = commands("docs/install.md", "With cargo");
    let url = format!("'file://{}'", Path::new(REPOSITORY).canonicalize()?.display());
    let said =
        run(home, &format!("exec 2>&1\n{}", install.replace("URL_OF_THIS_REPOSITORY", &url)))?;
    assert!(!said.contains("warning: "), "{said}");

    let mut cluster = Server::start(home, "exec hidrad --local 3")?;
    let nodes = [cluster.line()?, cluster.line()?, cluster.line()?];
    let [_install, create, join, put, get] = commands("docs/kv.md", "hidra-kv");
    let mut replicas = Vec::new();
    for (node, command) in nodes.iter().zip([&create, &join, &join]) {
        let mut replica = Server::start(home, &format!("{node}\nexec {command}"))?;
        replica.line()?;
        replicas.push(replica);
    }
    run(home, &format!("{}\n{put}", nodes[0]))?;
    drop(replicas.remove(0));
    assert_eq!(run(home, &format!("{}\n{get}", nodes[2]))?, "green\n");
    assert!(run(home, &format!("{}\nhidractl objects", nodes[0]))?.contains("serving"));
    run(home, &format!("hidra-idl check '{REPOSITORY}/userspace/hidra-kv/kv.idl'")).map(drop)
}

/// Each is unpacked and built against the others' archives, as it would be from a registry.
#[test]
fn the_libraries_can_be_packaged() -> Result<()> {
    const LIBRARIES: &str =
        "uapi core driver socket broadcast-core orb-core orb idl cli etcd-proto kv testkit";
    let home = tempfile::tempdir()?;
    let packages = String::from_iter(LIBRARIES.split(' ').map(|it| format!(" -p hidra-{it}")));
    // Stable from cargo 1.90 on.
    let cargo = "RUSTC_BOOTSTRAP=1 cargo package -Zpackage-workspace --locked --allow-dirty";
    run(
        home.path(),
        &format!("{cargo} --manifest-path '{REPOSITORY}/Cargo.toml' -p hidra -p hidrad{packages}"),
    )?;
    assert_eq!(run(home.path(), "ls target/package/*.crate | wc -l")?, "14\n");
    Ok(())
}

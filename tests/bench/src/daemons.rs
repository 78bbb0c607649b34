//! Three `hidrad`s on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use anyhow::{ensure, Context, Result};
use hidra_lab::Line;
use tempfile::TempDir;

use crate::row::Platform;
use crate::site::{Program, Site, NODES};

const UDP_PORT: u16 = 7400;

pub struct Native {
    daemons: Vec<Box<dyn Program>>,
    folder: TempDir,
}

impl Native {
    pub fn start() -> Result<Self> {
        let parent = std::env::var("HIDRA_BENCH_DIR").unwrap_or("/dev/shm".into());
        let folder = TempDir::with_prefix_in("hidra-bench.", &parent)
            .with_context(|| format!("cannot make a folder in {parent}; check HIDRA_BENCH_DIR"))?;
        let mut site = Self { daemons: Vec::new(), folder };
        let addresses = NODES.map(|node| format!("{}:{UDP_PORT}", site.address(node))).join(" ");
        let config = "--config hidra.toml";
        site.run(
            1,
            &format!("hidractl init {config} --name bench --insecure --mtu 9000 {addresses}"),
        )?;
        for node in NODES {
            let daemon = site.serve(node, "hidrad 2>&1")?;
            site.daemons.push(daemon);
            site.run(node, &format!("hidractl up {config} --node {node} --state {node}.state"))?;
        }
        NODES
            .iter()
            .try_for_each(|&node| site.run(node, "hidractl wait --members 3 --timeout 60"))?;
        Ok(site)
    }

    fn command(&self, node: usize, script: &str) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "sh", "-ec", script]).current_dir(&self.folder);
        command.env("HIDRA_SOCKET", self.folder.path().join(format!("{node}.sock")));
        command.env("HIDRA_DATA_DIR", self.folder.path().join(format!("{node}.objects")));
        command
    }

    fn run(&self, node: usize, script: &str) -> Result<()> {
        let output = self.command(node, script).output()?;
        ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}

impl Site for Native {
    fn platform(&self) -> Platform {
        Platform::Native
    }

    /// All of 127/8 is loopback, and with addresses of its own a run is in nobody's way.
    fn address(&self, node: usize) -> Ipv4Addr {
        let [.., high, low] = std::process::id().to_be_bytes();
        Ipv4Addr::new(127, 200 + node as u8, high, low)
    }

    fn spawn(&self, node: usize, script: &str) -> Result<Box<dyn Program>> {
        let mut child =
            self.command(node, script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("it has no output")?);
        Ok(Box::new(Local { child, output }))
    }
}

struct Local {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Program for Local {
    fn next_line(&mut self) -> Result<Line> {
        let text = (&mut self.output).lines().next().context("a program has ended")??;
        Ok(Line { text, arrived: Instant::now() })
    }

    fn write_line(&mut self) -> Result<()> {
        Ok(self.child.stdin.as_mut().context("its input has ended")?.write_all(b"\n")?)
    }

    fn end_input(&mut self) {
        self.child.stdin = None;
    }

    fn kill(mut self: Box<Self>) -> Result<()> {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

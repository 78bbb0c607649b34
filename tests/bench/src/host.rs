//! Programs on this machine.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use hidra_lab::Line;

use crate::site::Program;

struct Local {
    child: Child,
    output: BufReader<ChildStdout>,
}

pub fn spawn(folder: &Path, script: &str) -> Result<Box<dyn Program>> {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "sh", "-ec", script]).current_dir(folder);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let output = BufReader::new(child.stdout.take().context("it has no output")?);
    Ok(Box::new(Local { child, output }))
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

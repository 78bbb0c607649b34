//! A program that has registered a step, and does only what the test tells it.

use std::collections::VecDeque;
use std::io::Write;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use hidra_lab::{Error, Process, Signal};

use crate::{Node, PATIENCE};

/// A running `programs/step.c`. Dropping it kills it, without waiting.
pub struct StepProgram {
    process: Process,
    /// The views that it was asked to run in, which the test has not yet seen.
    turns: VecDeque<u32>,
}

impl Node<'_> {
    /// Registers a step. `policy` may have `leave-on-miss` and `leave-on-death`.
    pub fn register(&self, step: u32, deadline: Duration, policy: &str) -> Result<StepProgram> {
        self.install("step")?;
        let mut process =
            self.spawn(&format!("exec step {step} {} {policy}", deadline.as_millis()))?;
        ensure!(process.next_line(PATIENCE)?.text == "registered");
        Ok(StepProgram { process, turns: VecDeque::new() })
    }
}

impl StepProgram {
    /// Its process id in the guest.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Waits until it is asked to run, and returns the view.
    pub fn await_turn(&mut self) -> Result<u32> {
        while self.turns.is_empty() {
            self.listen(PATIENCE)?;
        }
        self.turns.pop_front().context("no turn")
    }

    /// Whether it has been asked to run since the last `await_turn`, as far as the host has heard.
    pub fn has_turn(&mut self) -> Result<bool> {
        match self.listen(Duration::ZERO) {
            Err(error) if !matches!(error.downcast_ref(), Some(Error::Timeout { .. })) => {
                Err(error)
            }
            _ => Ok(!self.turns.is_empty()),
        }
    }

    /// Reports the step as done, and says whether the cluster was still waiting for that.
    pub fn complete(&mut self, view: u32) -> Result<bool> {
        self.order("done", view)
    }

    /// Reports the step as failed, and says likewise.
    pub fn fail(&mut self, view: u32) -> Result<bool> {
        self.order("fail", view)
    }

    /// Drops the registration, and waits for the program to exit.
    pub fn retire(mut self) -> Result<()> {
        self.order("drop", 0)?;
        self.process.wait(PATIENCE)?.success()?;
        Ok(())
    }

    /// Kills the program, and waits until it is dead.
    pub fn kill(mut self) -> Result<()> {
        let _input = self.process.stdin.take();
        self.process.signal(Signal::SIGKILL);
        ensure!(self.process.wait(PATIENCE)?.status == 128 + Signal::SIGKILL as i32);
        Ok(())
    }

    fn order(&mut self, verb: &str, view: u32) -> Result<bool> {
        let input = self.process.stdin.as_mut().context("no input")?;
        input.write_all(format!("{verb} {view}\n").as_bytes())?;
        loop {
            if let Some(accepted) = self.listen(PATIENCE)? {
                return Ok(accepted);
            }
        }
    }

    /// Reads a line, which is either a turn or the answer to an order.
    fn listen(&mut self, timeout: Duration) -> Result<Option<bool>> {
        let line = self.process.next_line(timeout)?.text;
        match (line.as_str(), line.strip_prefix("run ")) {
            (_, Some(view)) => self.turns.push_back(view.parse()?),
            ("ok", _) => return Ok(Some(true)),
            ("stale", _) => return Ok(Some(false)),
            _ => bail!("the step program said {line:?}"),
        }
        Ok(None)
    }
}

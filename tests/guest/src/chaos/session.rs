//! A client program on one guest. The host sends it each request, so that one clock times them all.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use hidra_lab::Process;

use crate::{eventually, Node, PATIENCE};

/// A client that cannot reach its object leaves the processor to the recovery.
const REST: Duration = Duration::from_millis(500);

/// What came of a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Answered(String),
    DidNotRun,
    Unknown,
}

pub struct Session<'a> {
    node: Node<'a>,
    command: &'a str,
    process: Option<Process>,
}

impl<'a> Session<'a> {
    /// `command` answers each line with one, and is started again whenever it is lost.
    pub fn new(node: Node<'a>, command: &'a str) -> Self {
        Self { node, command, process: None }
    }

    pub fn ask(&mut self, line: &str) -> Outcome {
        let outcome = match self.exchange(line) {
            None => Outcome::DidNotRun,
            Some(Ok(answer)) if !answer.starts_with("error") => return Outcome::Answered(answer),
            Some(Ok(error)) if error.ends_with("(the call did not run)") => Outcome::DidNotRun,
            Some(_) => Outcome::Unknown,
        };
        thread::sleep(REST);
        outcome
    }

    /// Repeats a request that changes nothing, until it is answered.
    pub fn read(&mut self, line: &str) -> Result<String> {
        eventually(&format!("an answer to {line:?}"), || match self.ask(line) {
            Outcome::Answered(answer) => Ok(Some(answer)),
            Outcome::DidNotRun | Outcome::Unknown => Ok(None),
        })
    }

    /// Returns `None` if there was no program to send the line to.
    fn exchange(&mut self, line: &str) -> Option<Result<String>> {
        if self.process.is_none() {
            self.process = self.node.spawn(&format!("exec {}", self.command)).ok();
        }
        let process = self.process.as_mut()?;
        let mut converse = || {
            process.write_line(line)?;
            anyhow::Ok(process.next_line(PATIENCE)?.text)
        };
        Some(converse().inspect_err(|_| self.process = None))
    }
}

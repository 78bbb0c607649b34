//! Drives `programs/corosync_client.c`.

use anyhow::{ensure, Context, Result};
use hidra_lab::{Lab, Process};

use crate::PATIENCE;

const OK: i64 = 1;

/// A process on the stock libraries.
pub struct Client {
    /// It ends when this is dropped.
    pub process: Process,
    /// How its group's callbacks name it.
    pub name: String,
    /// All the callbacks that have been read.
    pub callbacks: Vec<String>,
    /// How many of them the last wait went past.
    awaited: usize,
}

impl Client {
    /// Starts one, which is in no group yet.
    pub fn start(lab: &Lab, node: usize) -> Result<Self> {
        Self::of(lab.spawn(node, &["corosync_client"])?, node)
    }

    /// Takes one that was started otherwise.
    pub fn of(process: Process, node: usize) -> Result<Self> {
        Ok(Self {
            name: format!("<{node}/{}>", process.pid()),
            process,
            callbacks: Vec::new(),
            awaited: 0,
        })
    }

    /// Gives it a command, and returns the result.
    pub fn ask(&mut self, command: &str) -> Result<i64> {
        self.process.write_line(command)?;
        loop {
            let line = self.next_line(command)?;
            match line.strip_prefix("= ") {
                Some(result) => return Ok(result.parse()?),
                None => self.callbacks.push(line),
            }
        }
    }

    /// Gives it a command that must succeed.
    pub fn run(&mut self, command: &str) -> Result<()> {
        let result = self.ask(command)?;
        ensure!(result == OK, "{}: {command} gives the error {result}", self.name);
        Ok(())
    }

    /// Waits for the next callback that has this text.
    pub fn expect(&mut self, text: &str) -> Result<()> {
        self.wait_from(self.awaited, text).map(|place| self.awaited = place + 1)
    }

    /// Waits until some callback from this place on has the text, and returns its place.
    pub fn wait_from(&mut self, start: usize, text: &str) -> Result<usize> {
        self.wait_for(start, text, |it| it.contains(text))
    }

    /// The same for one that `accept` likes.
    pub fn wait_for(
        &mut self,
        start: usize,
        what: &str,
        accept: impl Fn(&str) -> bool,
    ) -> Result<usize> {
        loop {
            if let Some(offset) = self.callbacks[start..].iter().position(|it| accept(it)) {
                return Ok(start + offset);
            }
            let line = self.next_line(what)?;
            self.callbacks.push(line);
        }
    }

    fn next_line(&mut self, what: &str) -> Result<String> {
        let line = self.process.next_line(PATIENCE);
        Ok(line
            .with_context(|| format!("{}: {what}, after {:#?}", self.name, self.callbacks))?
            .text)
    }
}

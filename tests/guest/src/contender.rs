//! An elected command that keeps a write in memory until it is asked to stop, as Redis does.

use anyhow::{ensure, Result};
use hidra_lab::{Process, Signal};

use crate::{eventually, Node, PATIENCE};

const SCRIPT: &str = r#"trap "sleep 0.3; echo saved; exit" TERM
    trap "echo reloaded" HUP
    echo "started $HIDRA_TOKEN"
    while :; do sleep 1 & wait; done"#;

/// A contender for the election `service`.
pub struct Service(Process);

impl Node<'_> {
    /// Starts a contender with more `options`, and waits until it is in the line.
    pub fn contend(&self, options: &str) -> Result<Service> {
        let process =
            self.spawn(&format!("exec hidractl elect service {options} -- sh -c '{SCRIPT}'"))?;
        let own = format!(r#""address":{{"node":{},"#, self.id);
        eventually("the contender to join", || {
            Ok(self.run("exec hidractl groups --json")?.stdout.contains(&own).then_some(()))
        })?;
        Ok(Service(process))
    }
}

impl Service {
    /// Waits for the command's next line, which must begin with `word`.
    pub fn expect(&mut self, word: &str) -> Result<hidra_lab::Line> {
        let line = self.0.next_line(PATIENCE)?;
        ensure!(line.text.starts_with(word), "the command said {:?}, not {word:?}", line.text);
        Ok(line)
    }

    /// Waits for the command to start, and returns its token.
    pub fn await_start(&mut self) -> Result<u64> {
        Ok(self.expect("started ")?.text["started ".len()..].parse()?)
    }

    /// Sends `hidractl` a signal.
    pub fn signal(&self, signal: Signal) {
        self.0.signal(signal);
    }

    /// Stops it, and returns the lines of its command that were not yet taken.
    pub fn finish(self) -> Result<String> {
        self.signal(Signal::SIGTERM);
        Ok(self.0.wait(PATIENCE)?.success()?)
    }
}

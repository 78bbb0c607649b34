//! Watching the runs of `programs/reporter.c` from the host, over no part of the cluster's network.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{mpsc, Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{anyhow, Context, Result};

use crate::runs::{Run, Runs};
use crate::{eventually, Node, PATIENCE};

/// Joins the files that the reporters use to its input and output, until that input ends.
const RELAY: &str = "[ -p reports ] || mkfifo reports
    [ -e tokens ] || head -c 8 /dev/zero >tokens
    echo ready
    cat <>reports &
    cat >>tokens
    kill $!";

/// A relay may be silent for as long as a test lasts.
const SILENCE: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Shared {
    runs: Runs,
    violation: Option<String>,
    /// The way to each guest that is being watched.
    feeds: BTreeMap<usize, mpsc::Sender<u64>>,
}

impl Shared {
    fn hear(&mut self, node: usize, line: &str) {
        let before = self.runs.newest_token();
        if let Err(violation) = self.runs.record(node, line) {
            self.violation.get_or_insert(violation.to_string());
        }
        let newest = self.runs.newest_token();
        if newest > before {
            self.feeds.values().for_each(|feed| _ = feed.send(newest));
        }
    }
}

/// Judges whether runs overlap, and whether their tokens grow. Once not, every call fails.
#[derive(Default)]
pub struct Observer {
    shared: Arc<Mutex<Shared>>,
    listeners: BTreeMap<usize, JoinHandle<()>>,
}

impl Observer {
    /// Begins to watch a guest. It stops when told to, or when the guest dies.
    pub fn watch(&mut self, node: Node) -> Result<()> {
        let (id, mut relay) = (node.id, node.spawn(RELAY)?);
        relay.next_line(PATIENCE)?;
        let mut input = relay.stdin.take().context("no input")?;
        let (feed, tokens) = mpsc::channel::<u64>();
        thread::spawn(move || tokens.iter().try_for_each(|it| input.write_all(&it.to_le_bytes())));

        let mut shared = self.shared.lock().unwrap();
        feed.send(shared.runs.newest_token())?;
        shared.feeds.insert(id, feed);
        let shared = Arc::clone(&self.shared);
        let listen = move || {
            while let Ok(line) = relay.next_line(SILENCE) {
                shared.lock().unwrap().hear(id, &line.text);
            }
        };
        self.listeners.insert(id, thread::spawn(listen));
        Ok(())
    }

    /// Stops watching a running guest, once all that it has reported is in.
    pub fn unwatch(&mut self, id: usize) -> Result<()> {
        self.shared.lock().unwrap().feeds.remove(&id);
        let listener = self.listeners.remove(&id).context("the guest is not being watched")?;
        listener.join().map_err(|_| anyhow!("the listener of guest {id} panicked"))?;
        self.verdict()
    }

    /// Waits for a run with a token above `token`, and for all its processes to report.
    pub fn await_run_after(&self, token: u64) -> Result<Run> {
        eventually(&format!("a run after {token}"), || {
            self.verdict()?;
            Ok(self.shared.lock().unwrap().runs.settled().filter(|run| run.token > token))
        })
    }

    /// Waits until a guest has been sent a run's token, so that any older run there has too.
    pub fn await_token(&self, node: Node, run: Run) -> Result<()> {
        eventually(&format!("guest {} to learn of {run:?}", node.id), || {
            let newest: u64 = node.sh("tail -c 8 tokens | od -An -tu8")?.trim().parse()?;
            Ok((newest >= run.token).then_some(()))
        })?;
        self.verdict()
    }

    /// Fails if anything wrong has been seen.
    pub fn verdict(&self) -> Result<()> {
        self.shared.lock().unwrap().violation.clone().map_or(Ok(()), |it| Err(anyhow!(it)))
    }
}

/// Ends the relays.
impl Drop for Observer {
    fn drop(&mut self) {
        self.shared.lock().unwrap().feeds.clear();
    }
}

//! `hidra-kv list` and `watch`.

use std::io::{self, BufWriter, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, Result};
use hidra_kv::store::ChangesError;
use hidra_kv::{complete, Compacted, Event, Feed, KeyRange, Query, Step};
use hidra_orb::{CallError, ErrorKind, Reference};
use pollster::block_on;

use crate::output::{escape, to_json, Format};
use crate::Target;

const MORE_HISTORY: &str = "a replica's --history makes it keep more";
/// The pause after an error, and after an empty answer that did not wait.
const PAUSE: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct ListArgs {
    /// Without one, all keys
    prefix: Option<String>,
    /// Leave out the values
    #[arg(long)]
    keys_only: bool,
}

#[derive(clap::Args)]
pub struct WatchArgs {
    key: String,
    /// Watch all keys that begin with KEY
    #[arg(long)]
    prefix: bool,
    /// Begin with this revision, and not with the next
    #[arg(long, value_name = "REVISION", value_parser = clap::value_parser!(i64).range(1..))]
    from: Option<i64>,
    /// End after the revision that has this many changes in all
    #[arg(long, value_name = "N")]
    count: Option<usize>,
}

impl ListArgs {
    pub fn run(self, target: &Target, format: Format) -> Result<()> {
        let (store, keys_only) = (target.connect()?, self.keys_only);
        let query =
            Query { keys_only, ..Query::of(KeyRange::prefix(self.prefix.unwrap_or_default())) };
        let mut outcome = store.inspect(&Step::Query(query).into())?;
        block_on(complete(&store.to_async(), &mut outcome)).map_err(|error| match error {
            CallError::Raised(_) => {
                anyhow!("the store dropped the revision while it was read; {MORE_HISTORY}")
            }
            CallError::System(error) => error.into(),
        })?;
        let lines = outcome.answers.iter().flat_map(|it| &it.entries).map(|entry| match format {
            Format::Json => to_json(entry, !keys_only).to_string(),
            Format::Text if keys_only => escape(&entry.key),
            Format::Text => format!("{}\t{}", escape(&entry.key), escape(&entry.value)),
        });
        print(lines).map(drop)
    }
}

impl WatchArgs {
    /// It outlasts an outage that is shorter than the timeout, even one of its own node.
    pub fn run(self, target: &Target, format: Format) -> Result<()> {
        let mut store = target.connect()?;
        let from = self.from.map_or_else(|| store.summarize().map(|it| it.revision + 1), Ok)?;
        let keys = if self.prefix { KeyRange::prefix(self.key) } else { KeyRange::key(self.key) };
        let (mut feed, patience) = (Feed::new(keys, from, false), PATIENCE.min(target.timeout / 2));
        let (mut wanted, mut next, mut answered) =
            (self.count.unwrap_or(usize::MAX), from, Instant::now());
        while wanted > 0 {
            match block_on(feed.next(&store.to_async(), patience)) {
                Ok(batch) => {
                    // A watch can be taken up again only at the start of a revision.
                    let last =
                        batch.events.get(wanted - 1).map_or(i64::MAX, |it| it.entry.mod_revision);
                    let events = batch.events.iter().take_while(|it| it.entry.mod_revision <= last);
                    if !print(events.map(|it| describe(it, format)))? {
                        break;
                    } else if batch.next_revision == next && answered.elapsed() < PAUSE {
                        thread::sleep(PAUSE);
                    }
                    wanted = wanted.saturating_sub(batch.events.len());
                    (next, answered) = (batch.next_revision, Instant::now());
                }
                Err(CallError::Raised(ChangesError::Compacted(Compacted { revision }))) => {
                    anyhow::bail!("revision {next} is compacted, and the history begins at {revision}; {MORE_HISTORY}");
                }
                Err(CallError::System(error)) => {
                    if error.kind() == ErrorKind::Lost || answered.elapsed() > target.timeout {
                        return Err(error.into());
                    }
                    thread::sleep(PAUSE);
                    if error.kind() == ErrorKind::Closed {
                        store = target.connect().unwrap_or(store);
                    }
                }
            }
        }
        Ok(())
    }
}

fn describe(Event { entry, .. }: &Event, format: Format) -> String {
    let (revision, action) =
        (entry.mod_revision, if entry.is_deleted() { "delete" } else { "put" });
    match format {
        Format::Json => {
            let mut object = to_json(entry, !entry.is_deleted());
            object["event"] = action.into();
            object.to_string()
        }
        Format::Text if entry.is_deleted() => {
            format!("{revision}\t{action}\t{}", escape(&entry.key))
        }
        Format::Text => {
            format!("{revision}\t{action}\t{}\t{}", escape(&entry.key), escape(&entry.value))
        }
    }
}

/// Says whether anybody still reads, which `head` does not.
fn print(mut lines: impl Iterator<Item = String>) -> Result<bool> {
    let mut output = BufWriter::new(io::stdout().lock());
    match lines.try_for_each(|line| writeln!(output, "{line}")).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        printed => Ok(printed.map(|()| true)?),
    }
}

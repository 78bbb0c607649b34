//! `hidractl history`: prints the events that the node and its service manager remember, or draws one view's steps.

use anyhow::{Context, Result};
use hidra::{BootTime, Event, Node};
use serde::Serialize;

use crate::describe;
use crate::output::{printable, Format};
use crate::services::board::Board;
use crate::timeline::Timeline;

#[derive(clap::Args)]
pub struct Args {
    /// Draw which node held up each step of a view [default: the latest]
    #[arg(long, value_name = "VIEW")]
    timeline: Option<Option<u32>>,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let events = remembered(&format.open_node()?)?;
    if let Some(view) = args.timeline {
        let timeline = Timeline::of(&events, view)
            .context("this node remembers no such view; `hidractl history` lists its own")?;
        return format.print(&timeline, || timeline.draw());
    }
    let services = Board::read().unwrap_or_default().events.into_iter();
    let services = services
        .map(|it| Entry::Service { time_ns: BootTime::from_nanos(it.time_ns), text: it.text });
    let mut entries = Vec::from_iter(events.into_iter().map(Entry::Node));
    for entry in services {
        entries.insert(entries.partition_point(|it| it.time() <= entry.time()), entry);
    }
    format.print(&entries, || match &entries[..] {
        [] => "Nothing has happened yet.".into(),
        entries => Vec::from_iter(entries.iter().map(Entry::line)).join("\n"),
    })
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Entry {
    Service {
        time_ns: BootTime,
        text: String,
    },
    #[serde(untagged)]
    Node(Event),
}

impl Entry {
    fn time(&self) -> BootTime {
        match self {
            Self::Service { time_ns, .. } => *time_ns,
            Self::Node(event) => event.time,
        }
    }

    fn line(&self) -> String {
        match self {
            Self::Service { time_ns, text } => describe::timed(*time_ns, &printable(text)),
            Self::Node(event) => describe::timed_event(event),
        }
    }
}

pub fn remembered(node: &Node) -> Result<Vec<Event>> {
    node.rewind()?;
    Ok(node.pending_events()?)
}

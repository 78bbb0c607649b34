//! `hidractl history`: prints the events that the node remembers, or draws one view's steps.

use anyhow::{Context, Result};
use hidra::{Event, Node};

use crate::describe;
use crate::output::Format;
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
    format.print(&events, || match &events[..] {
        [] => "Nothing has happened yet.".into(),
        events => events.iter().map(describe::timed_event).collect::<Vec<_>>().join("\n"),
    })
}

pub fn remembered(node: &Node) -> Result<Vec<Event>> {
    node.rewind()?;
    Ok(node.pending_events()?)
}

//! `hidractl history`: prints the events that the node remembers.

use anyhow::Result;

use crate::describe;
use crate::output::Format;

pub fn run(format: Format) -> Result<()> {
    let node = format.open_node()?;
    node.rewind()?;
    let events = node.pending_events()?;
    format.print(&events, || match &events[..] {
        [] => "Nothing has happened yet.".into(),
        events => events.iter().map(describe::timed_event).collect::<Vec<_>>().join("\n"),
    })
}

//! `hidractl history`: prints the events that the node remembers.

use anyhow::Result;
use hidra::Node;

use crate::describe;
use crate::output::Format;

pub fn run(format: Format) -> Result<()> {
    let node = Node::open()?;
    node.rewind()?;
    let events = node.pending_events()?;
    format.print(&events, || match &events[..] {
        [] => "Nothing has happened yet.".into(),
        events => events.iter().map(describe::timed_event).collect::<Vec<_>>().join("\n"),
    })
}

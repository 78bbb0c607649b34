//! `hidractl down`: says goodbye and stops the node.

use anyhow::Result;

use crate::output::Format;

pub fn run(format: Format) -> Result<()> {
    Ok(format.open_node()?.down()?)
}

//! `hidractl down`: says goodbye and stops the node.

use anyhow::Result;
use hidra::Node;

pub fn run() -> Result<()> {
    Ok(Node::open()?.down()?)
}

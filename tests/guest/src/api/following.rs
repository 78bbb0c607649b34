//! Watching all keys from the host, through whatever befalls the guests.

use std::thread;
use std::time::Duration;

use anyhow::{ensure, Result};
use hidra_lab::Error;
use serde::Deserialize;

use super::API_CLIENT;
use crate::Node;

const RECHECK: Duration = Duration::from_millis(300);

/// What a watch has told of one revision.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Revision {
    /// Its number.
    pub revision: i64,
    /// Each key, with the start of its value unless it was deleted.
    pub events: Vec<(String, Option<String>)>,
}

/// Watches a new store for as long as `goes_on` says. Like any client, it takes the next address when its
/// stream ends, and goes on after the last revision that it has heard of. It fails unless each follows the
/// one before.
pub fn follow(
    node: Node,
    addresses: &[&str],
    goes_on: impl Fn(&[Revision]) -> bool,
) -> Result<Vec<Revision>> {
    let (mut heard, mut addresses, mut watch) =
        (Vec::<Revision>::new(), addresses.iter().cycle(), None);
    while goes_on(&heard) {
        let next = heard.len() as i64 + 2;
        watch = watch.or_else(|| {
            node.spawn(&format!("exec {API_CLIENT} watch {} {next}", addresses.next()?)).ok()
        });
        match watch.as_mut().map(|it| it.next_line(RECHECK)) {
            Some(Ok(line)) => {
                let told: Revision = serde_json::from_str(&line.text)?;
                ensure!(
                    told.revision == next,
                    "a watch on node {} told of {told:?}, and not of {next}",
                    node.id
                );
                heard.push(told);
            }
            Some(Err(Error::Timeout { .. })) => {}
            _ => {
                watch = None;
                thread::sleep(RECHECK);
            }
        }
    }
    Ok(heard)
}

//! What the watches told during a run, against the history that the store has after it.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{ensure, Result};
use hidra_lab::PATIENCE;

use crate::api::{follow, Revision, API_BATCH, LOOPBACK};
use crate::chaos::history::{Operation, Request};
use crate::chaos::session::Session;
use crate::Node;

/// Returns how many revisions all have told of.
pub fn check(
    node: Node,
    watched: Vec<Result<Vec<Revision>>>,
    operations: &[Operation],
) -> Result<usize> {
    let last: usize = Session::new(node, API_BATCH).read("revision")?["ok ".len()..].parse()?;
    let began = Instant::now();
    let stored =
        follow(node, &[LOOPBACK], |heard| heard.len() + 1 < last && began.elapsed() < PATIENCE)?;
    ensure!(stored.len() + 1 == last, "the history ends before revision {last}");
    let watched = watched.into_iter().collect::<Result<Vec<_>>>()?;
    watched.iter().try_for_each(|heard| check_prefix(heard, &stored))?;
    check_writes(&stored, operations)?;
    let shortest = watched.iter().map(Vec::len).min().unwrap_or(0);
    ensure!(2 * shortest > stored.len(), "a watch stood still at {shortest} of {last} revisions");
    Ok(shortest)
}

fn check_prefix(heard: &[Revision], stored: &[Revision]) -> Result<()> {
    for (place, told) in heard.iter().enumerate() {
        let kept = stored.get(place);
        ensure!(Some(told) == kept, "a watch told of {told:?}, and the store has {kept:?}");
    }
    Ok(())
}

/// Each put and swap has a value of its own.
fn check_writes(stored: &[Revision], operations: &[Operation]) -> Result<()> {
    let mut events = HashMap::<_, usize>::new();
    stored
        .iter()
        .flat_map(|it| &it.events)
        .for_each(|event| *events.entry(event.clone()).or_default() += 1);
    for operation in operations {
        let (Request::Put(value) | Request::Cas(_, value)) = operation.request else { continue };
        let count =
            events.get(&(operation.key.to_string(), Some(value.to_string()))).copied().unwrap_or(0);
        let allowed = match &operation.end {
            Some((_, answer)) if answer == "ok" => 1..=1,
            Some(_) => 0..=0,
            None => 0..=1,
        };
        ensure!(allowed.contains(&count), "the history has {count} events of {operation:?}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(values: &[i64]) -> Vec<Revision> {
        let revision = |(revision, value): (i64, &i64)| Revision {
            revision,
            events: vec![("7".into(), Some(value.to_string()))],
        };
        (2..).zip(values).map(revision).collect()
    }

    #[test]
    fn an_event_that_was_lost_changed_or_repeated_is_noticed() {
        assert!(check_prefix(&history(&[1]), &history(&[1, 2])).is_ok());
        assert!(check_prefix(&history(&[1, 2]), &history(&[1])).is_err());
        assert!(check_prefix(&history(&[1, 2]), &history(&[1, 3])).is_err());

        let now = Instant::now();
        let put = [Operation {
            key: 7,
            request: Request::Put(5),
            began: now,
            end: Some((now, "ok".into())),
        }];
        assert!(check_writes(&history(&[5]), &put).is_ok());
        assert!(
            check_writes(&history(&[]), &put).is_err()
                && check_writes(&history(&[5, 5]), &put).is_err()
        );
    }
}

//! The file in which a node keeps its incarnation and its last view.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crate::sys::admin as sys;
use crate::StateProblem;

/// The kernel closes the files of a node that went down a moment later, from a worker.
pub const RELEASE_TIME: Duration = Duration::from_secs(1);

/// Opens or creates the file, and locks it for as long as anybody has it open.
pub fn open(path: &Path) -> Result<File, StateProblem> {
    if path.exists() && !path.is_file() {
        return Err(StateProblem::NotRegular);
    }
    let file = sys::create_durably(path).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => StateProblem::Denied,
        _ => StateProblem::Io(error),
    })?;
    let start = Instant::now();
    while !sys::try_lock(&file).map_err(StateProblem::Io)? {
        if start.elapsed() > RELEASE_TIME {
            return Err(StateProblem::Locked);
        }
        thread::sleep(RELEASE_TIME / 100);
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_lasts_until_the_last_holder_closes_and_contents_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("new/deeper/node.state");
        let held_by_node = open(&path).unwrap().try_clone().unwrap();
        std::fs::write(&path, "state").unwrap();
        assert!(matches!(open(&path), Err(StateProblem::Locked)));
        drop(held_by_node);
        assert_eq!(std::io::read_to_string(open(&path).unwrap()).unwrap(), "state");
    }

    #[test]
    fn a_directory_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        assert!(matches!(open(directory.path()), Err(StateProblem::NotRegular)));
    }
}

//! What a manager keeps on disk: the operators' choices, and the last files that were good.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra_services_core::Choices;
use serde::{Deserialize, Serialize};

use crate::services::files::Sources;
use crate::services::rooted;

const FORMAT: u32 = 1;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub choices: Choices,
    pub files: Sources,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    state: T,
}

/// Writes on a thread, since a slow disk must not hold up a failover.
pub struct Store {
    pub stored: State,
    is_writing: bool,
    requests: Sender<State>,
    written: Receiver<Option<State>>,
}

fn path() -> PathBuf {
    rooted("var/lib/hidra/services.state")
}

fn decode(bytes: &[u8]) -> Result<State> {
    let Stored { format, state } = serde_json::from_slice::<Stored<serde_json::Value>>(bytes)?;
    ensure!(format == FORMAT, "it has the format {format}, of a later release");
    Ok(serde_json::from_value(state)?)
}

fn encode(state: &State) -> Vec<u8> {
    serde_json::to_vec(&Stored { format: FORMAT, state }).expect("all keys are text or numbers")
}

/// Only its owner can read the file, which has the fence agents' passwords.
fn write(state: &State) -> Result<()> {
    let folder = path().with_file_name("");
    fs::create_dir_all(&folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
    draft.write_all(&encode(state))?;
    draft.as_file().sync_all()?;
    draft.persist(path())?;
    Ok(File::open(folder)?.sync_all()?)
}

impl Store {
    pub fn open() -> Result<Self> {
        let stored = match fs::read(path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(State::default()),
            bytes => bytes.map_err(Into::into).and_then(|it| decode(&it)),
        };
        let advice = || {
            format!(
                "cannot read {}; if you delete it, the other nodes supply the choices",
                path().display()
            )
        };
        let ((requests, wanted), (done, written)) = (mpsc::channel::<State>(), mpsc::channel());
        thread::Builder::new().name("state".into()).spawn(move || {
            wanted.into_iter().try_for_each(|state| {
                let outcome = write(&state).inspect_err(|error| {
                    note!("cannot write {}: {error:#}", path().display());
                    thread::sleep(RETRY);
                });
                done.send(outcome.ok().map(|()| state)).ok()
            })
        })?;
        Ok(Self { stored: stored.with_context(advice)?, is_writing: false, requests, written })
    }

    /// Works toward this state, and says whether the disk has it.
    pub fn keep(&mut self, choices: &Choices, files: &Sources) -> bool {
        if let Ok(written) = self.written.try_recv() {
            self.is_writing = false;
            written.into_iter().for_each(|it| self.stored = it);
        }
        let is_stored = (&self.stored.choices, &self.stored.files) == (choices, files);
        if !is_stored && !self.is_writing {
            self.is_writing = self
                .requests
                .send(State { choices: choices.clone(), files: files.clone() })
                .is_ok();
        }
        is_stored
    }
}

#[cfg(test)]
mod tests {
    use hidra_services_core::Mode;

    use super::*;
    use crate::services::files::Configuration;

    const FROZEN: &[u8] = include_bytes!("../../../../../tests/frozen/services-1.state");

    #[test]
    fn format_1_is_read_and_written_as_it_was_frozen() {
        let state = decode(FROZEN).unwrap();
        assert_eq!(encode(&state), FROZEN.trim_ascii_end());
        let State { choices, files } = state;
        assert_eq!((choices.mode("db"), choices.moved_to("web")), (Mode::Unmanaged, Some(2)));
        assert_eq!(choices.drained(), [3].into());
        let configuration = Configuration::parse(files).unwrap();
        assert_eq!(configuration.services["db"].resources.len(), 4);
        assert_eq!(configuration.agents.of(1).unwrap().program, "fence_ipmilan");
        assert!(decode(br#"{"format":2,"state":0}"#)
            .err()
            .unwrap()
            .to_string()
            .contains("later release"));
    }
}

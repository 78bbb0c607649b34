//! An operator's requests to this node's manager. They pass through a socket in a folder that only the
//! manager's user can enter.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail, Context, Result};
use hidra::NodeId;
use hidra_services_core::Choice;
use serde::{Deserialize, Serialize};

use super::{records, NO_MANAGER};

/// How long a manager waits for the others to confirm a choice.
pub const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Choose(Choice),
    ConfirmOff(NodeId),
}

pub type Answer = Result<(), String>;

pub fn path() -> PathBuf {
    records::folder().join("control")
}

pub fn ask(request: &Request) -> Result<()> {
    let mut stream = match UnixStream::connect(path()) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("only this node's administrator can do that; run it as root")
        }
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            bail!(NO_MANAGER)
        }
        stream => stream.context("cannot reach the service manager")?,
    };
    stream.set_read_timeout(Some(2 * PATIENCE))?;
    stream.write_all(&serde_json::to_vec(request)?)?;
    stream.shutdown(Shutdown::Write)?;
    let answer =
        io::read_to_string(stream).ok().and_then(|it| serde_json::from_str::<Answer>(&it).ok());
    answer
        .context("the manager did not answer, so this may or may not take effect")?
        .map_err(|it| anyhow!(it))
}

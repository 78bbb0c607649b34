//! `hidractl service helper`: one task on one resource. It may block, which a holder must not.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{bail, Result};
use serde::{Deserialize, Serialize};

use super::ocf::Call;
use super::{Kind, NotBegun, Resource};

/// The exit status for [`NotBegun`], and for a search that has found nothing.
pub const ABSENT: u8 = 3;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Start,
    Check,
    Stop,
    Search { had_holder: bool },
}

/// It comes on stdin.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub work: Work,
    pub resource: Resource,
    /// What an OCF agent calls it.
    pub instance: String,
    /// Whether an earlier resource of the service has the same device.
    pub shares_device: bool,
}

pub const VARIABLES: [&str; 3] = ["HIDRA_TOKEN", "HIDRA_SERVICE", "HIDRA_NODE"];

/// Prints the cause of a failure.
pub fn run() -> Result<ExitCode> {
    let Err(error) = serde_json::from_reader::<_, Assignment>(io::stdin().lock())?.perform() else {
        return Ok(ExitCode::SUCCESS);
    };
    write!(io::stdout(), "{:.300}", format!("{error:#}"))?;
    Ok(if error.is::<NotBegun>() { ABSENT.into() } else { ExitCode::FAILURE })
}

impl Assignment {
    fn perform(&self) -> Result<()> {
        let Resource { kind, start_timeout, stop_timeout, check } = &self.resource;
        let call = |ocf, &timeout| Call { ocf, instance: self.instance.clone(), timeout };
        let found =
            |is_present: bool| Ok(is_present.then_some(()).ok_or(NotBegun(String::new()))?);
        match (self.work, kind) {
            (Work::Start, Kind::Mount(it)) => it.start(!self.shares_device),
            (Work::Start, Kind::Unit(it)) => {
                it.start(&VARIABLES.map(|it| (it, std::env::var(it).unwrap_or_default())))
            }
            (Work::Start, Kind::Ocf(it)) => call(it, start_timeout).start(),
            (Work::Stop, Kind::Mount(it)) => it.stop(!self.shares_device),
            (Work::Stop, Kind::Unit(it)) => it.stop(),
            (Work::Stop, Kind::Ocf(it)) => call(it, stop_timeout).stop(),
            (Work::Search { had_holder }, Kind::Mount(it)) => {
                found(it.is_present()? || had_holder && it.is_claimed())
            }
            (Work::Search { .. }, Kind::Unit(it)) => found(it.is_present()?),
            (Work::Search { .. }, Kind::Ocf(it)) => found(call(it, &check.timeout).is_present()?),
            (Work::Check, _) => {
                match kind {
                    Kind::Address(it) => it.check()?,
                    Kind::Mount(it) => it.check()?,
                    Kind::Unit(it) => it.check()?,
                    Kind::Ocf(it) => call(it, &check.timeout).check(check.interval)?,
                    Kind::Command(_) => {}
                }
                check.probe.iter().try_for_each(|it| it.run())
            }
            (_, Kind::Address(_) | Kind::Command(_)) => bail!("{kind} is its keeper's"),
        }
    }
}

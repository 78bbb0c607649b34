//! What HIDRA's commands share: how a time is written, what help exits with, running a user's command, and
//! reading Corosync's files.

pub mod corosync_conf;
mod process_group;
mod signals;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind;

pub use self::process_group::ProcessGroup;
pub use self::signals::{as_child, child_command, Caught, Signals};

/// The exit status of a command line that was not carried out.
const USAGE: u8 = 2;

/// Reads a number of seconds, or a time with a unit.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    }
    .ok_or("write seconds, like 2.5, or a time with its unit, like 500ms")
}

/// Prints what clap made of `words`, which begin with the program's name, and returns the status.
///
/// A script cannot tell help from success, and `-h` may have come from one of its variables. So
/// help succeeds only if the line asks for nothing else.
pub fn report(error: &clap::Error, command: &clap::Command, words: &[OsString]) -> ExitCode {
    let _ = error.print();
    let is_information = matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion);
    match is_information && asks_for_nothing_else(command, &words[1..]) {
        true => ExitCode::SUCCESS,
        false => USAGE.into(),
    }
}

fn asks_for_nothing_else(command: &clap::Command, words: &[OsString]) -> bool {
    match words {
        [] => false,
        [first, ..] if first == "help" => true,
        // `-hot` shows help too.
        [only] => ["-h", "--help", "-V", "--version"].iter().any(|it| only == it),
        [first, rest @ ..] => {
            command.find_subcommand(first).is_some_and(|it| asks_for_nothing_else(it, rest))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_seconds_unless_they_have_a_unit() {
        for (text, millis) in [("0", 0), ("2.5", 2500), ("500ms", 500), ("1m 1s", 61_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "1e99", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}

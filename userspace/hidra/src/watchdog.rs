//! Making a watchdog ready for the node that will feed it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::thread;
use std::time::{Duration, Instant};

use hidra_core::charter::Charter;
use nix::errno::Errno;
use nix::sys::stat::{major, minor};

use crate::config::WatchdogConfig;
use crate::state_file::RELEASE_TIME;
use crate::{sys, WatchdogProblem};

/// The numbers of `/dev/watchdog`, which is another name of `watchdog0`.
const FIRST_WATCHDOG: (u64, u64) = (10, 130);

/// Opens the watchdog, which starts it, and sets its timeout. Closing the file stops it again, so
/// no failure here or later leaves it running.
pub fn arm(config: &WatchdogConfig, lease: Duration) -> Result<File, WatchdogProblem> {
    let metadata = fs::metadata(&config.device).map_err(open_problem)?;
    if !metadata.file_type().is_char_device() {
        return Err(WatchdogProblem::NotWatchdog);
    } else if never_stops(metadata.rdev()) {
        return Err(WatchdogProblem::Unstoppable);
    }
    let mut file = open_once_released(config).map_err(open_problem)?;
    // Asked first, so that nothing is written to another kind of device.
    if !sys::watchdog::is_one(&file) {
        return Err(WatchdogProblem::NotWatchdog);
    }
    file.write_all(b"V").map_err(WatchdogProblem::Io)?;

    let wanted = config.timeout;
    let taken = match sys::watchdog::set_timeout(&file, wanted) {
        // A fixed timeout will do if it is short enough.
        Err(Errno::EOPNOTSUPP) => sys::watchdog::timeout(&file),
        taken => taken,
    };
    judge(wanted, lease, taken).map(|()| file)
}

/// The others count on a reset within `wanted`, and a view change must not cause one.
fn judge(
    wanted: Duration,
    lease: Duration,
    taken: nix::Result<Duration>,
) -> Result<(), WatchdogProblem> {
    let least = lease * Charter::LEASES_PER_WATCHDOG as u32;
    match taken {
        Ok(taken) if taken < least => Err(WatchdogProblem::TooQuick { least, taken }),
        Ok(taken) if taken <= wanted => Ok(()),
        Ok(taken) => Err(WatchdogProblem::TooSlow { wanted, taken }),
        Err(Errno::EINVAL | Errno::EOPNOTSUPP) => Err(WatchdogProblem::TimeoutRefused(wanted)),
        Err(errno) => Err(WatchdogProblem::Io(errno.into())),
    }
}

/// Whether sysfs says `nowayout`. Once such a watchdog is open it is too late to ask.
fn never_stops(device: u64) -> bool {
    let folder = match (major(device), minor(device)) {
        FIRST_WATCHDOG => "/sys/class/watchdog/watchdog0".into(),
        (major, minor) => format!("/sys/dev/char/{major}:{minor}"),
    };
    fs::read_to_string(folder + "/nowayout").is_ok_and(|text| text.trim() == "1")
}

fn open_once_released(config: &WatchdogConfig) -> io::Result<File> {
    let start = Instant::now();
    loop {
        match File::options().write(true).open(&config.device) {
            Err(it) if it.kind() == ErrorKind::ResourceBusy && start.elapsed() < RELEASE_TIME => {
                thread::sleep(RELEASE_TIME / 100);
            }
            outcome => return outcome,
        }
    }
}

fn open_problem(error: io::Error) -> WatchdogProblem {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOENT | Errno::ENODEV | Errno::ENXIO) => WatchdogProblem::Absent,
        Some(Errno::EBUSY) => WatchdogProblem::Busy,
        _ => WatchdogProblem::Io(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO: Duration = Duration::from_secs(2);
    const LEASE: Duration = Duration::from_millis(250);

    #[test]
    fn the_timeout_that_the_driver_took_decides() {
        assert!(judge(TWO, LEASE, Ok(TWO)).is_ok() && judge(TWO, LEASE, Ok(TWO / 2)).is_ok());
        let slow = judge(TWO, LEASE, Ok(TWO * 2)).unwrap_err().to_string();
        assert!(slow.contains("takes 4s") && slow.contains("not 2s"), "{slow}");
        let quick = judge(TWO, LEASE * 2, Ok(TWO / 2)).unwrap_err().to_string();
        assert!(quick.contains("after only 1s") && quick.contains("needs 2s"), "{quick}");
        let refused = judge(TWO, LEASE, Err(Errno::EINVAL));
        assert!(matches!(refused, Err(WatchdogProblem::TimeoutRefused(_))));
    }

    #[test]
    fn a_file_that_is_no_device_is_refused_and_left_as_it_was() {
        let directory = tempfile::tempdir().unwrap();
        let config = WatchdogConfig { device: directory.path().join("dog"), timeout: TWO };
        assert!(matches!(arm(&config, LEASE), Err(WatchdogProblem::Absent)));
        fs::write(&config.device, "precious").unwrap();
        assert!(matches!(arm(&config, LEASE), Err(WatchdogProblem::NotWatchdog)));
        assert_eq!(fs::read_to_string(&config.device).unwrap(), "precious");
    }
}

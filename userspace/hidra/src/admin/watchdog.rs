//! Making a watchdog ready for the node that will feed it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::thread;
use std::time::{Duration, Instant};

use hidra_core::charter::Charter;
use hidra_core::watchdog::Driver;
use nix::errno::Errno;
use nix::sys::stat::{major, minor};

use super::state_file::RELEASE_TIME;
use crate::config::WatchdogConfig;
use crate::sys::admin as sys;
use crate::WatchdogProblem;

const IPMI: &str = "IPMI";
const IPMI_NOWAYOUT: &str = "ipmi_watchdog.nowayout";

/// The numbers of `/dev/watchdog`, which is IPMI's or another name of `watchdog0`.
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
    let driver = sys::watchdog::driver(&file).ok_or(WatchdogProblem::NotWatchdog)?;
    file.write_all(b"V").map_err(WatchdogProblem::Io)?;

    let wanted = config.timeout;
    check_driver(&driver, wanted, parameter)?;
    let taken = match sys::watchdog::set_timeout(&file, wanted / driver.expiries()) {
        // A fixed timeout will do if it is short enough.
        Err(Errno::EOPNOTSUPP) => sys::watchdog::timeout(&file),
        taken => taken,
    };
    judge(&driver, wanted, lease, taken).map(|()| file)
}

/// The value of a module's parameter, such as `ipmi_watchdog.action`.
fn parameter(name: &str) -> Option<String> {
    let path = format!("/sys/module/{}", name.replace('.', "/parameters/"));
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}

/// Refuses a driver that is set up to reset nothing, or to put the reset off after a panic. The
/// module makes up for what drivers do at a reboot, but after a panic it runs no more.
fn check_driver(
    driver: &Driver,
    wanted: Duration,
    parameter: impl Fn(&str) -> Option<String>,
) -> Result<(), WatchdogProblem> {
    let require = |name: &str, is_safe: &dyn Fn(&str) -> bool, safe: &str| {
        let value = parameter(name).unwrap_or_else(|| "unknown".into());
        let remedy = format!("load its driver with {name}={safe}");
        let refusal =
            WatchdogProblem::Setting { parameter: name.into(), remedy, value: value.clone() };
        is_safe(&value).then_some(()).ok_or(refusal)
    };
    if !driver.resets() {
        return Err(WatchdogProblem::AlarmOnly);
    }
    if driver.is(IPMI) {
        let acts = |value: &str| ["reset", "power_cycle", "power_off"].contains(&value);
        require("ipmi_watchdog.action", &acts, "reset")?;
        let seconds = wanted.as_secs();
        let is_prompt = |value: &str| value.parse().is_ok_and(|it| (1..=seconds).contains(&it));
        require("ipmi_watchdog.panic_wdt_timeout", &is_prompt, &seconds.to_string())?;
    }
    if driver.is("HPE iLO2+ HW Watchdog Timer") {
        require("hpwdt.kdumptimeout", &|value| value == "0", "0")?;
    }
    Ok(())
}

/// The others count on a reset within `wanted`, and a view change must not cause one.
fn judge(
    driver: &Driver,
    wanted: Duration,
    lease: Duration,
    taken: nix::Result<Duration>,
) -> Result<(), WatchdogProblem> {
    let least = lease * Charter::LEASES_PER_WATCHDOG as u32;
    match taken {
        Ok(taken) if taken < least => Err(WatchdogProblem::TooQuick { least, taken }),
        Ok(taken) if taken * driver.expiries() <= wanted => Ok(()),
        Ok(taken) => Err(WatchdogProblem::TooSlow { wanted, taken: taken * driver.expiries() }),
        Err(Errno::EINVAL | Errno::EOPNOTSUPP) => Err(WatchdogProblem::TimeoutRefused(wanted)),
        Err(errno) => Err(WatchdogProblem::Io(errno.into())),
    }
}

/// Whether sysfs says `nowayout`. Once such a watchdog is open it is too late to ask.
fn never_stops(device: u64) -> bool {
    let folder = match (major(device), minor(device)) {
        // IPMI's driver is no part of the watchdog class.
        FIRST_WATCHDOG if parameter(IPMI_NOWAYOUT).is_some_and(|it| it == "Y") => return true,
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

    fn driver(name: &str, firmware_version: u32, options: u32) -> Driver {
        let mut identity = [0; 32];
        identity[..name.len()].copy_from_slice(name.as_bytes());
        Driver { options, firmware_version, identity }
    }

    #[test]
    fn intels_timer_takes_two_timeouts_but_in_its_first_version() {
        let six = TWO * 3;
        for (version, taken, is_taken) in [(2, 3, true), (2, 4, false), (6, 6, false), (1, 6, true)]
        {
            let taken = Ok(Duration::from_secs(taken));
            assert_eq!(judge(&driver("iTCO_wdt", version, 0), six, LEASE, taken).is_ok(), is_taken);
        }
    }

    #[test]
    fn a_driver_that_would_not_reset_in_time_is_refused_with_its_setting() {
        let ipmi = |action: &'static str, seconds: &'static str| {
            let value =
                |name: &str| Some(if name.ends_with("action") { action } else { seconds }.into());
            check_driver(&driver(IPMI, 1, 0), TWO, value).map_err(|it| it.to_string())
        };
        assert_eq!((ipmi("reset", "2"), ipmi("power_off", "1")), (Ok(()), Ok(())));
        assert!(ipmi("none", "2").unwrap_err().contains("ipmi_watchdog.action=reset"));
        assert!(ipmi("reset", "255").unwrap_err().contains("panic_wdt_timeout=2"));
        let alarm = check_driver(&driver("iamt_wdt", 1, 0x8480), TWO, |_| None);
        assert!(matches!(alarm, Err(WatchdogProblem::AlarmOnly)));
        assert!(check_driver(&driver("SP5100 TCO timer", 0, 0x8180), TWO, |_| None).is_ok());
    }

    #[test]
    fn the_timeout_that_the_driver_took_decides() {
        let judge = |wanted, lease, taken| judge(&Driver::default(), wanted, lease, taken);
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

//! What a node needs of its host.

use std::fs;

use anyhow::Result;
use hidra::config::Config;
use hidra::{Error, Interface, Status, UpOptions};

use super::{Finding, Verdict};
use crate::commands::check::is_denied;
use crate::output::printable;

const OLDEST_SERIES: (u32, u32) = (7, 2);

pub fn kernel(runs_the_module: bool) -> Result<Finding> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let release = release.trim_end();
    if runs_the_module {
        return Ok(Verdict::Ok.on("kernel", format!("{release} runs the module")));
    }
    Ok(judge_kernel(release, fs::read_to_string(format!("/boot/config-{release}")).ok()))
}

fn judge_kernel(release: &str, options: Option<String>) -> Finding {
    const REMEDY: &str = "boot Debian 13's backports kernel, or use hidrad";
    let mut numbers =
        release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok());
    let has_rust = options.map(|text| text.lines().any(|line| line == "CONFIG_RUST=y"));
    let (major, minor) = OLDEST_SERIES;
    let (verdict, text) = match has_rust {
        _ if numbers.next().zip(numbers.next()) < Some(OLDEST_SERIES) => {
            (Verdict::Failure, format!("is older than {major}.{minor}; {REMEDY}"))
        }
        Some(false) => (Verdict::Failure, format!("was built without Rust; {REMEDY}")),
        Some(true) => (Verdict::Ok, "can run the module".into()),
        None => (Verdict::Warning, "needs CONFIG_RUST, and /boot does not tell".into()),
    };
    verdict.on("kernel", format!("{release} {text}"))
}

pub fn interfaces(config: &Config, running: Option<&Status>) -> Vec<Finding> {
    let mut options = UpOptions::default();
    options.node = running.map(|status| status.node);
    let place = match config.locate(&options) {
        Ok(place) => place,
        // It may have been started with --interface.
        Err(error) if running.is_some() && !matches!(error, Error::MtuTooSmall { .. }) => {
            return vec![Verdict::Warning.on("nic", error)]
        }
        Err(error) => return vec![Verdict::Failure.on("nic", error)],
    };
    let judge = |Interface { name, is_up, .. }: Interface| match (printable(&name), is_up) {
        (name, true) => Verdict::Ok.on("nic", format!("{name} is up, and takes full frames")),
        (name, false) => {
            Verdict::Failure.on("nic", format!("{name} is down; run `ip link set {name} up`"))
        }
    };
    let found = Verdict::Ok.on("nic", format!("this host has the address of node {}", place.node));
    let interfaces = place.interface.into_iter().chain(place.second_interface);
    [found].into_iter().chain(interfaces.map(judge)).collect()
}

/// `check` warns of a configuration without keys.
pub fn keys(config: &Config, running: Option<&Status>) -> Option<Finding> {
    let count = match config.load_keys() {
        Err(error) if is_denied(&error) => {
            return Some(Verdict::Warning.on("keys", "this user may not read them; run as root"));
        }
        Err(error) => return Some(Verdict::Failure.on("keys", error)),
        Ok(keys) => keys?.count(),
    };
    let held = running.map_or(count, |status| status.key_count as usize);
    Some(match count {
        _ if held != count => Verdict::Warning
            .on("keys", format!("the file has {count} and the node {held}; run `hidractl reload`")),
        1 => Verdict::Ok.on("keys", "the file is private, and has one key"),
        _ => Verdict::Warning.on("keys", "a rotation is under way; end it with `hidractl keygen --retire` once all nodes have both keys"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_needs_its_series_and_rust() {
        for (release, options, expected) in [
            ("6.12.48+deb13-amd64", Some("CONFIG_RUST=y"), Verdict::Failure),
            ("7.3.8+deb13-amd64", Some("CONFIG_RUST_IS_AVAILABLE=y"), Verdict::Failure),
            ("7.3.8+deb13-amd64", Some("CONFIG_A=y\nCONFIG_RUST=y"), Verdict::Ok),
            ("7.10-rc1", None, Verdict::Warning),
        ] {
            let finding = judge_kernel(release, options.map(Into::into));
            assert_eq!(finding.verdict, expected, "{finding:?}");
        }
    }
}

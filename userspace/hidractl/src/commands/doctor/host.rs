//! What a node needs of its host.

use std::fs;
use std::path::Path;

use anyhow::Result;
use hidra::config::Config;
use hidra::{Error, Status};
use hidra::{Interface, UpOptions};

use super::{Finding, Verdict};
use crate::commands::check::is_denied;
use crate::output::printable;

const OLDEST_SERIES: [u32; 2] = [7, 2];
const NEWEST_SERIES: [u32; 2] = [7, 3];

/// The numbers in a kernel's release, by which releases are ordered.
fn numbers(release: &str) -> Vec<u32> {
    release.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}

/// Checks that the newest kernel below `root`, which a boot loader chooses, has the module.
pub fn next_kernel(root: &Path) -> Option<Finding> {
    let names = fs::read_dir(root.join("boot")).ok()?.flatten().map(|it| it.file_name());
    let releases = names.filter_map(|it| Some(it.to_str()?.strip_prefix("vmlinuz-")?.to_owned()));
    let release = releases.max_by_key(|it| numbers(it))?;
    let modules = fs::read_to_string(root.join(format!("lib/modules/{release}/modules.dep")));
    let release = printable(&release);
    Some(match modules.is_ok_and(|text| text.contains("/hidra.ko")) {
        true => Verdict::Ok.on("boot", format!("the newest kernel, {release}, has the module")),
        false => Verdict::Warning.on("boot", format!("the newest kernel, {release}, has no hidra module installed, so after a reboot this node would be out of its cluster; see `dkms status`, and boot an older kernel until it has one")),
    })
}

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
    let series = numbers(release).first_chunk().copied().unwrap_or_default();
    let has_rust = options.map(|text| text.lines().any(|line| line == "CONFIG_RUST=y"));
    let [oldest, newest] =
        [OLDEST_SERIES, NEWEST_SERIES].map(|[major, minor]| format!("{major}.{minor}"));
    let (verdict, text) = match has_rust {
        _ if series < OLDEST_SERIES => {
            (Verdict::Failure, format!("is older than {oldest}; {REMEDY}"))
        }
        _ if series > NEWEST_SERIES => (
            Verdict::Failure,
            format!("is newer than {newest}; boot that series, or upgrade HIDRA"),
        ),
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
        Err(error)
            if running.is_some()
                && !matches!(error, Error::MtuTooSmall { .. } | Error::InterfaceIsPort { .. }) =>
        {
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
    let ids = match config.load_keys() {
        Err(error) if is_denied(&error) => {
            return Some(Verdict::Warning.on("keys", "this user may not read them; run as root"));
        }
        Err(error) => return Some(Verdict::Failure.on("keys", error)),
        Ok(keys) => keys?.ids(),
    };
    Some(match ids.len() {
        _ if running.is_some_and(|status| status.key_ids != ids) => Verdict::Warning
            .on("keys", "the node holds other keys than the file has; run `hidractl reload`"),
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
            ("7.3-rc1", None, Verdict::Warning),
            ("7.10.1+deb13-amd64", Some("CONFIG_RUST=y"), Verdict::Failure),
        ] {
            let finding = judge_kernel(release, options.map(Into::into));
            assert_eq!(finding.verdict, expected, "{finding:?}");
        }
    }

    #[test]
    fn the_newest_kernel_needs_the_module() {
        let root = tempfile::tempdir().unwrap();
        let install = |release: &str, modules| {
            let folder = root.path().join("lib/modules").join(release);
            [&folder, &root.path().join("boot")].map(|it| fs::create_dir_all(it).unwrap());
            fs::write(root.path().join(format!("boot/vmlinuz-{release}")), "").unwrap();
            fs::write(folder.join("modules.dep"), modules).unwrap();
            next_kernel(root.path()).unwrap()
        };
        assert_eq!(install("7.3.8+deb13-amd64", "updates/dkms/hidra.ko.xz:").verdict, Verdict::Ok);
        assert_eq!(install("6.12.48+deb13-amd64", "").verdict, Verdict::Ok);
        let finding = install("7.10.1+deb13-amd64", "");
        assert!(finding.verdict == Verdict::Warning && finding.text.contains("7.10.1"));
    }
}

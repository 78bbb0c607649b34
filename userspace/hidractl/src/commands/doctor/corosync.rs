//! Whether the cluster suits Pacemaker, DLM and sbd, on a node that has `hidra-corosync`.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hidra::config::Config;
use hidra::NodeSet;
use hidra_cli::corosync_conf::{self, Access, Line};
use hidra_corosync_core::HOLD_LEASES;

use super::{Finding, Verdict};
use crate::output::printable;

const CHECK: &str = "corosync";
const DROP_IN: &str = "usr/lib/systemd/system/corosync.service.d/hidra.conf";
const SBD_ENABLED: &str = "etc/systemd/system/corosync.service.requires/sbd.service";
const SBD_SETTINGS: &str = "etc/default/sbd";
const SBD_TIMEOUT: Duration = Duration::from_secs(5);
/// Pacemaker cuts the power of a node that stalls for one lease.
const LEAST_LEASE: Duration = Duration::from_secs(1);

/// The files are those below `root`.
pub fn examine(root: &Path, config: &Config, lease: Duration) -> Vec<Finding> {
    if !root.join(DROP_IN).exists() {
        return Vec::new();
    }
    let (has, mut findings) = (|path: &str| root.join(path).exists(), Vec::new());
    if lease < LEAST_LEASE {
        findings.push(Verdict::Warning.on(CHECK, format!("Pacemaker fences a node that stalls for the lease of {lease:?}; set `heartbeat = \"100ms\"` and `lease = \"1s\"`")));
    }
    let hosts = || config.nodes().iter().filter(|it| !it.witness);
    let without_ip = NodeSet::from_iter(
        hosts()
            .filter(|it| it.ip_address().is_none_or(|ip| ip.is_loopback() && hosts().count() > 1))
            .map(|it| it.id),
    );
    if !without_ip.is_empty() {
        let verdict =
            if has("usr/sbin/dlm_controld") { Verdict::Failure } else { Verdict::Warning };
        findings.push(
            verdict
                .on(CHECK, format!("DLM cannot reach the nodes {without_ip}; give each an `ip`")),
        );
    }
    findings.extend(match Access::load(&root.join("etc/corosync")) {
        Ok(_) => differences(&root.join("etc/corosync/corosync.conf"), config),
        Err(error) => Some(Verdict::Failure.on(CHECK, printable(&format!("{error:#}")))),
    });
    if has("etc/hidra/fencing.toml") && has("usr/sbin/pacemakerd") {
        findings.push(Verdict::Warning.on(
            CHECK,
            "both Pacemaker and HIDRA's service managers fence, so a node can be reset twice",
        ));
    }
    if root.join(SBD_ENABLED).symlink_metadata().is_ok() {
        findings.extend(sbd(
            &fs::read_to_string(root.join(SBD_SETTINGS)).unwrap_or_default(),
            config,
            lease,
        ));
    }
    if findings.is_empty() {
        findings.push(
            Verdict::Ok.on(CHECK, "the timing, the nodes and the watchdog suit Corosync's clients"),
        );
    }
    findings
}

/// pcs reads that file, and Corosync will again if it comes back.
fn differences(path: &Path, config: &Config) -> Option<Finding> {
    let (mut cluster, mut nodes) = (None, Vec::<BTreeMap<String, String>>::new());
    let read = corosync_conf::read(path, |line| {
        match (line, nodes.last_mut()) {
            (Line::Section("nodelist.node"), _) => nodes.push(BTreeMap::new()),
            (Line::Setting { section: "nodelist.node", key, value }, Some(node)) => {
                _ = node.insert(key.into(), value.into())
            }
            (Line::Setting { section: "totem", key: "cluster_name", value }, _) => {
                cluster = Some(value.to_owned())
            }
            _ => {}
        }
        Ok(())
    });
    let hosts = Vec::from_iter(config.nodes().iter().filter(|it| !it.witness));
    let is_known = |listed: &BTreeMap<String, String>| {
        let node = hosts.iter().find(|it| listed.get("nodeid") == Some(&it.id.to_string()));
        let number = |key| listed.get(key).and_then(|it| it.parse::<u8>().ok());
        let ip = listed.get("ring0_addr").and_then(|it| it.parse().ok());
        node.is_some_and(|it| {
            listed.get("name").is_none_or(|name| Some(name) == it.name.as_ref())
                && number("quorum_votes").unwrap_or(1) == it.votes
                && ip.zip(it.ip).is_none_or(|(theirs, ours): (IpAddr, _)| theirs == ours)
        })
    };
    let text = match read {
        Err(_) => {
            return Some(Verdict::Warning.on(CHECK, "there is no corosync.conf, which pcs reads"))
        }
        Ok(()) if cluster.is_some_and(|it| it != config.name()) => {
            "another cluster name, which GFS2 checks"
        }
        Ok(()) if nodes.len() != hosts.len() || !nodes.iter().all(is_known) => {
            "other nodes, ids, names, addresses or votes"
        }
        Ok(()) => return None,
    };
    Some(
        Verdict::Warning
            .on(CHECK, format!("corosync.conf has {text}; make it and hidra.toml agree, and keep the ids and names that Pacemaker knows")),
    )
}

fn sbd(settings: &str, config: &Config, lease: Duration) -> Vec<Finding> {
    let setting = |name: &str| {
        let value =
            settings.lines().rev().find_map(|it| it.trim().strip_prefix(name)?.strip_prefix('='));
        value.map(|it| it.trim().trim_matches(['"', '\''])).filter(|it| !it.is_empty())
    };
    let (device, mut findings) =
        (setting("SBD_WATCHDOG_DEV").unwrap_or("/dev/watchdog"), Vec::new());
    if config.watchdog().is_some_and(|it| identity(&it.device) == identity(Path::new(device))) {
        findings.push(Verdict::Failure.on(
            CHECK,
            printable(&format!(
                "sbd and HIDRA cannot both open {device}; remove [watchdog] from hidra.toml"
            )),
        ));
    }
    let timeout = setting("SBD_WATCHDOG_TIMEOUT")
        .and_then(|it| it.parse().ok())
        .map_or(SBD_TIMEOUT, Duration::from_secs);
    let hold = HOLD_LEASES * lease;
    if 2 * hold > timeout {
        let least = (2 * hold).as_millis().div_ceil(1000);
        findings.push(Verdict::Failure.on(CHECK, format!("sbd hears of a lost quorum up to {hold:?} late, which its timeout of {timeout:?} does not cover; make SBD_WATCHDOG_TIMEOUT at least {least}, or shorten the lease")));
    }
    findings
}

/// `/dev/watchdog` is another name for the first.
fn identity(device: &Path) -> Result<u64, PathBuf> {
    let device =
        if device == Path::new("/dev/watchdog") { Path::new("/dev/watchdog0") } else { device };
    device.metadata().map(|it| it.rdev()).map_err(|_| device.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "version = 1\nname = 'c'\n[[node]]\nid = 1\nname = 'a'\nip = '192.0.2.1'\naddress = '02:00:00:00:00:01'\n";
    const CONF: &str = "etc/corosync/corosync.conf";
    const LISTED: &str =
        "totem {\ncluster_name: c\n}\nnodelist {\nnode {\nnodeid: 1\nname: a\n}\n}\n";

    #[test]
    fn each_mistake_of_a_cluster_with_pacemaker_is_named() {
        let (sbd, watchdog) = ((SBD_ENABLED, ""), &format!("{CONFIG}[watchdog]\ntimeout = '5s'"));
        let without_ip = &CONFIG.replace("ip = '192.0.2.1'", "");
        let cases: [(&str, _, &[_], _, _); 16] = [
            (CONFIG, 1000, &[(CONF, LISTED), sbd], Verdict::Ok, "suit"),
            (
                CONFIG,
                1000,
                &[("etc/corosync/uidgid.d/a", "uidgid {\nuid: no-such\n}")],
                Verdict::Failure,
                "line 2: there is no such user",
            ),
            (
                CONFIG,
                1000,
                &[(CONF, &LISTED.replace("name: a", "quorum_votes: 2"))],
                Verdict::Warning,
                "or votes",
            ),
            (
                CONFIG,
                1000,
                &[(CONF, &LISTED.replace("name: a", "ring0_addr: 192.0.2.2"))],
                Verdict::Warning,
                "addresses",
            ),
            (CONFIG, 250, &[], Verdict::Warning, "stalls for the lease of 250ms"),
            (without_ip, 1000, &[], Verdict::Warning, "an `ip`"),
            (without_ip, 1000, &[("usr/sbin/dlm_controld", "")], Verdict::Failure, "an `ip`"),
            (
                CONFIG,
                1000,
                &[(CONF, &LISTED.replace("name: a", "name: b"))],
                Verdict::Warning,
                "ids, names",
            ),
            (
                CONFIG,
                1000,
                &[(CONF, &LISTED.replace("name: c", "name: d"))],
                Verdict::Warning,
                "cluster name",
            ),
            (CONFIG, 1000, &[(CONF, "totem")], Verdict::Failure, "line 1"),
            (
                CONFIG,
                1000,
                &[("etc/hidra/fencing.toml", ""), ("usr/sbin/pacemakerd", "")],
                Verdict::Warning,
                "twice",
            ),
            (watchdog, 1000, &[], Verdict::Ok, "suit"),
            (
                watchdog,
                1000,
                &[sbd, (SBD_SETTINGS, "SBD_WATCHDOG_DEV=\"/dev/watchdog0\"")],
                Verdict::Failure,
                "both open",
            ),
            (
                watchdog,
                1000,
                &[sbd, (SBD_SETTINGS, "SBD_WATCHDOG_DEV=/dev/watchdog7")],
                Verdict::Ok,
                "suit",
            ),
            (CONFIG, 1300, &[sbd], Verdict::Failure, "at least 6"),
            (
                CONFIG,
                1300,
                &[sbd, (SBD_SETTINGS, "#SBD_WATCHDOG_TIMEOUT=1\r\nSBD_WATCHDOG_TIMEOUT=6\r\n")],
                Verdict::Ok,
                "suit",
            ),
        ];
        for (config, lease, files, verdict, phrase) in cases {
            let root = tempfile::tempdir().unwrap();
            let examine =
                || examine(root.path(), &config.parse().unwrap(), Duration::from_millis(lease));
            assert!(examine().is_empty());
            for (path, text) in [(DROP_IN, ""), (CONF, LISTED)].iter().chain(files) {
                fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
                fs::write(root.path().join(path), text).unwrap();
            }
            let findings = examine();
            assert!(
                matches!(&findings[..], [it] if it.verdict == verdict && it.text.contains(phrase)),
                "{phrase}: {findings:?}"
            );
        }
    }
}

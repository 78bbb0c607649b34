//! The procedures of `docs/operating.md`, typed into `hidractl` on a cluster of daemons.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{ensure, Result};
use hidra_conformance::{built, until, Running};
use serde_json::{json, Value};
use tempfile::TempDir;

/// The machine on which the files are edited. It runs no node.
const DESK: u32 = 0;
const MACHINES: u32 = 3;
/// The lease outlasts any stall of a working host, so views change only when a test says so.
const TIMING: &str = "heartbeat = \"50ms\"\nlease = \"2s\"";

static NEXT_PORT: AtomicU16 = AtomicU16::new(7400);

/// Machines that each have a daemon, and a folder of their own for its files.
struct Site {
    _daemons: Vec<Running>,
    first_port: u16,
    directory: TempDir,
}

impl Site {
    /// One whose first `size` machines are a cluster.
    fn start(size: u32) -> Result<Self> {
        let first_port = NEXT_PORT.fetch_add(10, Ordering::Relaxed);
        let mut site = Self { _daemons: Vec::new(), first_port, directory: tempfile::tempdir()? };
        let ids = Vec::from_iter(1..=size);
        let addresses = Vec::from_iter(ids.iter().map(|&id| site.address(id))).join(" ");
        site.succeeds(DESK, &format!("init --name site {addresses}"))?;
        site.edit("preset = \"default\"", TIMING)?;
        for id in 1..=MACHINES {
            fs::create_dir(site.file(id, ""))?;
            let mut daemon = built("hidrad");
            daemon.arg("--socket").arg(site.file(id, "socket")).stdin(Stdio::null());
            site._daemons.push(Running::start(&mut daemon)?);
            until("hidrad to listen", || Ok(site.run(id, "status")?.status.success()))?;
        }
        site.up(&ids)?;
        site.agree(&ids).map(|_| site)
    }

    /// All of 127/8 is loopback. With an address of its own, no other process is in the way.
    fn address(&self, id: u32) -> String {
        let host = Ipv4Addr::new(127, 64, 0, 0).to_bits() | std::process::id();
        format!("{}:{}", Ipv4Addr::from_bits(host), u32::from(self.first_port) + 2 * id)
    }

    fn file(&self, id: u32, name: &str) -> PathBuf {
        self.directory.path().join(id.to_string()).join(name)
    }

    fn run(&self, id: u32, line: &str) -> Result<Output> {
        let mut command = built("hidractl");
        command.args(line.split(' ')).env("HIDRA_CONFIG", self.file(id, "hidra.toml"));
        Ok(command.env("HIDRA_SOCKET", self.file(id, "socket")).output()?)
    }

    /// Returns stdout and then stderr.
    fn succeeds(&self, id: u32, line: &str) -> Result<String> {
        let output = self.run(id, line)?;
        ensure!(output.status.success(), "{line} on node {id}: {output:?}");
        Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
    }

    fn refuses(&self, id: u32, line: &str, expected: &str) -> Result<()> {
        let output = self.run(id, line)?;
        let is_told = String::from_utf8_lossy(&output.stderr).contains(expected);
        ensure!(output.status.code() == Some(1) && is_told, "{line} on node {id}: {output:?}");
        Ok(())
    }

    fn json(&self, id: u32, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.succeeds(id, &format!("{line} --json"))?)?)
    }

    fn edit(&self, from: &str, to: &str) -> Result<()> {
        let path = self.file(DESK, "hidra.toml");
        let text = fs::read_to_string(&path)?;
        ensure!(text.contains(from), "no {from} in {text}");
        Ok(fs::write(path, text.replacen(from, to, 1))?)
    }

    fn table(&self, id: u32) -> String {
        format!("[[node]]\nid = {id}\naddress = \"{}\"\nvotes = 1\n", self.address(id))
    }

    fn add(&self, id: u32, settings: &str) -> Result<()> {
        self.edit("\n[[node]]", &format!("\n{}{settings}\n[[node]]", self.table(id)))
    }

    fn remove(&self, id: u32) -> Result<()> {
        self.edit(&self.table(id), "")
    }

    fn copy_to(&self, id: u32) -> Result<()> {
        for name in ["hidra.toml", "hidra.key"] {
            fs::copy(self.file(DESK, name), self.file(id, name))?;
        }
        Ok(())
    }

    /// Copies the files to these nodes, and runs a command on all at once.
    fn spread(&self, ids: &[u32], line: impl Fn(u32) -> String) -> Result<String> {
        ids.iter().try_for_each(|&id| self.copy_to(id))?;
        std::thread::scope(|scope| {
            let start = |(id, line): (u32, String)| scope.spawn(move || self.succeeds(id, &line));
            let threads = Vec::from_iter(ids.iter().map(|&id| (id, line(id))).map(start));
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    fn up_line(&self, id: u32) -> String {
        format!("up --node {id} --state {}", self.file(id, "node.state").display())
    }

    fn up(&self, ids: &[u32]) -> Result<String> {
        self.spread(ids, |id| self.up_line(id))
    }

    fn reload(&self, ids: &[u32]) -> Result<String> {
        self.spread(ids, |_| "reload".into())
    }

    /// Waits until each of `ids` is in an open view of just these, and returns the last's status.
    fn agree(&self, ids: &[u32]) -> Result<Value> {
        // The procedures name this command, so the test waits as their reader does.
        let line = format!("wait --members {} --timeout 90", ids.len());
        ids.iter().try_fold(Value::Null, |_, &id| self.json(id, &line))
    }

    fn lose_disk(&self, id: u32) -> Result<()> {
        self.succeeds(id, "down")?;
        Ok(fs::remove_file(self.file(id, "node.state"))?)
    }

    fn force_quorum(&self, id: u32, survivors: &str) -> Result<()> {
        until("the node to have looked for long enough", || {
            let output = self.run(id, &format!("force-quorum --survivors {survivors} --yes"))?;
            let said = String::from_utf8_lossy(&output.stderr);
            let is_early = said.contains("long enough") || said.contains("has a view");
            ensure!(output.status.success() || is_early, "{output:?}");
            Ok(output.status.success())
        })
    }
}

#[test]
fn keys_rotate_without_a_view_change_and_not_too_early() -> Result<()> {
    let site = Site::start(3)?;
    let view = site.agree(&[1, 2, 3])?["view"].clone();
    site.succeeds(DESK, "keygen --rotate")?;
    site.reload(&[1, 2])?;
    site.succeeds(1, "keygen --retire")?;
    site.refuses(1, "reload", "would cut off node")?;
    site.reload(&[3])?;
    site.succeeds(DESK, "keygen --retire")?;
    site.reload(&[1, 2, 3])?;
    let status = site.agree(&[1, 2, 3])?;
    assert_eq!([&status["view"], &status["key_count"]], [&view, &json!(1)]);

    site.succeeds(3, "down")?;
    site.up(&[3])?;
    site.agree(&[1, 2, 3]).map(drop)
}

#[test]
fn a_node_with_a_key_of_its_own_is_told_so() -> Result<()> {
    let site = Site::start(2)?;
    site.succeeds(2, "down")?;
    fs::remove_file(site.file(2, "hidra.key"))?;
    site.refuses(2, &site.up_line(2), "copy another node's")?;
    site.succeeds(2, "keygen")?;
    site.succeeds(2, &site.up_line(2))?;
    until("the cause", || Ok(site.succeeds(2, "status")?.contains("the same key file")))
}

#[test]
fn a_cluster_grows_from_one_node_and_shrinks_to_another() -> Result<()> {
    let site = Site::start(1)?;
    site.add(2, "")?;
    site.add(3, "")?;
    site.copy_to(1)?;
    site.refuses(1, "reload", "`votes = 0`")?;
    site.remove(3)?;
    assert!(site.reload(&[1])?.contains("add node 2"));
    site.up(&[2])?;
    site.agree(&[1, 2])?;

    site.remove(1)?;
    site.edit("tie_breaker = 1", "tie_breaker = 2")?;
    assert!(site.reload(&[1])?.contains("Node 1 is removed"));
    assert_eq!(site.agree(&[2])?["configured"], json!([2]));
    Ok(())
}

#[test]
fn a_node_that_missed_a_change_learns_it_and_warns_of_its_file() -> Result<()> {
    let site = Site::start(3)?;
    site.succeeds(3, "down")?;
    site.agree(&[1, 2])?;
    site.edit("lease = \"2s\"", "lease = \"3s\"")?;
    site.edit("votes = 1", "votes = 2")?;
    site.reload(&[1, 2])?;
    let said = site.succeeds(3, &site.up_line(3))?;
    assert!(said.contains("votes from 2 to 1; the lease from 3s to 2s"), "{said}");
    let status = site.agree(&[1, 2, 3])?;
    assert_eq!([&status["lease_ns"], &status["total_votes"]], [3_000_000_000u64, 4]);
    assert!(site.reload(&[3])?.contains("as in the file"));
    assert_eq!(site.json(3, "status")?["charter_differs"], false);
    Ok(())
}

#[test]
fn the_tie_breaker_of_two_can_go_down_once_it_is_moved_or_there_is_a_witness() -> Result<()> {
    let site = Site::start(2)?;
    site.edit("tie_breaker = 1", "tie_breaker = 2")?;
    site.reload(&[1, 2])?;
    site.succeeds(1, "down")?;
    site.agree(&[2])?;
    site.up(&[1])?;
    site.agree(&[1, 2])?;

    site.add(3, "witness = true\n")?;
    site.reload(&[1, 2])?;
    site.up(&[3])?;
    site.agree(&[1, 2, 3])?;
    site.refuses(3, "ping 1", "witness")?;
    site.succeeds(2, "down")?;
    site.agree(&[1, 3]).map(drop)
}

#[test]
fn only_force_quorum_gets_a_minority_going() -> Result<()> {
    let site = Site::start(3)?;
    site.refuses(3, "force-quorum --survivors 3 --yes", "not lost")?;
    site.lose_disk(1)?;
    site.lose_disk(2)?;
    until("no quorum", || Ok(site.succeeds(3, "status")?.contains("force-quorum")))?;
    site.remove(1)?;
    site.remove(2)?;
    site.edit("tie_breaker = 1", "tie_breaker = 3")?;
    site.copy_to(3)?;
    site.refuses(3, "reload", "no quorum behind it")?;
    site.refuses(3, "force-quorum --survivors 3", "two clusters")?;
    site.refuses(3, "force-quorum --survivors 1 --yes", "must include this node")?;
    assert_eq!(site.json(3, "status")?["total_votes"], 3);

    site.force_quorum(3, "3")?;
    site.agree(&[3])?;
    site.reload(&[3])?;
    site.add(1, "")?;
    site.reload(&[3])?;
    site.up(&[1])?;
    site.agree(&[1, 3]).map(drop)
}

#[test]
fn a_node_with_a_new_disk_and_address_votes_again() -> Result<()> {
    let site = Site::start(3)?;
    site.lose_disk(1)?;
    site.agree(&[2, 3])?;
    site.edit(&site.address(1), &site.address(4))?;
    site.reload(&[2, 3])?;
    site.up(&[1])?;
    site.agree(&[1, 2, 3])?;
    site.succeeds(2, "down")?;
    site.agree(&[1, 3]).map(drop)
}

#[test]
fn elect_gives_up_a_grace_that_a_shorter_lease_no_longer_allows() -> Result<()> {
    let site = Site::start(1)?;
    site.edit("lease = \"2s\"", "lease = \"5s\"")?;
    site.reload(&[1])?;
    std::thread::scope(|scope| {
        let line = "elect job --grace 10s -- sleep 90";
        let elect = scope.spawn(|| site.refuses(1, line, "--grace is longer"));
        until("a contender", || Ok(site.json(1, "groups")? != json!([])))?;
        site.edit("lease = \"5s\"", "lease = \"2s\"")?;
        site.copy_to(1)?;
        site.succeeds(1, "reload --revert")?;
        elect.join().unwrap()
    })
}

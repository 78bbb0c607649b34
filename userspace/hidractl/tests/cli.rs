//! What `hidractl` does without a node.

use std::fs;
use std::process::Command;

use serde_json::{json, Value};
use tempfile::TempDir;

const INIT: &str = "init --name lab --interface eth0 02:00:00:00:00:0A 0200.0000.0001";

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn config(&self) -> std::path::PathBuf {
        self.0.path().join("etc/hidra.toml")
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hidractl"));
        command.args(line.split(' ')).env("HIDRA_CONFIG", self.config());
        command
    }

    #[track_caller]
    fn succeeds(&self, line: &str) -> Vec<u8> {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        output.stdout
    }

    #[track_caller]
    fn fails(&self, line: &str, code: i32, expected: &str) {
        let output = self.command(line).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}: {output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected), "{line}: {output:?}");
    }

    fn checked(&self) -> Value {
        serde_json::from_slice(&self.succeeds("check --json")).unwrap()
    }
}

#[test]
fn init_numbers_the_nodes_in_order() {
    let host = Host::new();
    host.succeeds(&format!("{INIT} --preset fast --mtu 9000"));
    let config = host.checked();
    assert_eq!([&config["mtu"], &config["lease_ns"]], [9000, 80_000_000]);
    assert_eq!(
        config["nodes"],
        json!([
            { "id": 1, "address": "02:00:00:00:00:0a", "votes": 1, "interface": "eth0" },
            { "id": 2, "address": "02:00:00:00:00:01", "votes": 1, "interface": "eth0" },
        ])
    );
}

#[test]
fn the_settings_that_init_comments_out_are_valid() {
    let host = Host::new();
    host.succeeds(INIT);
    let mut expected = host.checked();
    expected["port_group"] = json!("hidra");
    let mut text = fs::read_to_string(host.config()).unwrap().replace("\npreset", "\n# preset");
    for key in ["port_group", "state_dir", "heartbeat", "lease"] {
        text = text.replace(&format!("#{key}"), key);
    }
    fs::write(host.config(), text).unwrap();
    assert_eq!(host.checked(), expected);
}

#[test]
fn init_replaces_a_file_only_when_told_to() {
    let host = Host::new();
    host.succeeds(INIT);
    host.fails(&format!("{INIT} --mtu 1400"), 1, "--force");
    host.fails(&format!("{INIT} --mtu 14 --force"), 1, "mtu must be");
    assert_eq!(host.checked()["mtu"], 1500);
    host.succeeds(&format!("{INIT} --mtu 1400 --force"));
    assert_eq!(host.checked()["mtu"], 1400);
}

#[test]
fn init_keeps_a_name_as_text() {
    let host = Host::new();
    let name = r#"a"b'\n#{mtu}é"#;
    host.succeeds(&format!("init --name {name} 127.0.0.1:7400"));
    assert_eq!(host.checked()["name"], name);
}

#[test]
fn init_writes_nothing_for_a_cluster_that_cannot_run() {
    let host = Host::new();
    host.fails(&format!("{INIT} 02-00-00-00-00-01"), 1, "collides with node 2");
    host.fails("init --name lab 020000000001", 1, "--interface");
    let many: Vec<_> = (0..127).map(|n| format!("0400000000{n:02x}")).collect();
    host.fails(&format!("{INIT} {}", many.join(" ")), 1, "at most 128 nodes");
    host.fails("check", 1, "hidra.toml: no such file; write one with `hidractl init`");
}

#[test]
fn bad_arguments_are_usage_errors() {
    let host = Host::new();
    for (line, expected) in [
        ("init --name lab eth0", "is not an address"),
        ("init --name lab --preset slow 020000000001", "unknown preset"),
        ("wait --members 0", "1..=128"),
        ("wait --timeout soon", "write seconds"),
        ("step 1001 -- true", "1..=1000"),
        ("step 1", "<COMMAND>"),
        ("ping 129", "1..=128"),
        ("ping 1 --count 0", "--count"),
        ("elect web", "<COMMAND>"),
        ("elect web --grace 1ms -- true", "at least 20ms"),
        ("step 1 --deadline 2h -- true", "from 1ms to 1h"),
        ("step 1 --on-miss panic -- true", "carry-on, leave"),
    ] {
        host.fails(line, 2, expected);
    }
}

#[test]
fn a_closed_pipe_ends_the_output_quietly() {
    let host = Host::new();
    host.succeeds(INIT);
    let (reader, writer) = nix::unistd::pipe2(nix::fcntl::OFlag::O_CLOEXEC).unwrap();
    drop(reader);
    let output = host.command("check").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

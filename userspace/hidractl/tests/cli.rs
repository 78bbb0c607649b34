//! What `hidractl` does without a node.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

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

    fn key_file(&self) -> std::path::PathBuf {
        self.config().with_file_name("hidra.key")
    }

    fn keys(&self) -> Vec<String> {
        let text = fs::read_to_string(self.key_file()).unwrap();
        text.lines().filter(|line| line.len() == 64).map(Into::into).collect()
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
    let node = |id, address| {
        json!({
            "id": id, "address": address, "second_address": null, "votes": 1, "witness": false,
            "interface": "eth0", "second_interface": null, "name": null, "ip": null,
        })
    };
    assert_eq!(
        config["nodes"],
        json!([node(1, "02:00:00:00:00:0a"), node(2, "02:00:00:00:00:01")])
    );
}

#[test]
fn init_writes_a_second_link_a_witness_and_a_watchdog() {
    let host = Host::new();
    let second = "--second-addresses 020000000101,020000000102,020000000103";
    host.succeeds(&format!("{INIT} 020000000003 {second} --witness 3 --watchdog 2s"));
    let config = host.checked();
    assert_eq!(config["nodes"][1]["second_address"], "02:00:00:00:01:02");
    assert_eq!([1, 2].map(|index| &config["nodes"][index]["witness"]), [false, true]);
    assert_eq!(config["watchdog"]["timeout_ns"], 2_000_000_000);
    assert_eq!(config["warnings"], json!([]));
}

#[test]
fn init_makes_a_private_key_file_and_never_replaces_it() {
    let host = Host::new();
    host.succeeds(INIT);
    let keys = host.keys();
    assert_eq!(fs::metadata(host.key_file()).unwrap().permissions().mode() & 0o777, 0o600);
    host.succeeds(&format!("{INIT} --force"));
    host.fails("keygen", 1, "--rotate");
    assert_eq!(host.keys(), keys);

    let other = Host::new();
    other.succeeds(INIT);
    assert_ne!(other.keys(), keys);
}

#[test]
fn keys_are_off_only_when_asked_and_then_with_a_warning() {
    let host = Host::new();
    host.succeeds(&format!("{INIT} --insecure"));
    assert!(!host.key_file().exists());
    assert!(host.checked()["warnings"][0].as_str().unwrap().contains("forge"));
    host.fails("keygen", 1, "insecure = true");

    let text = fs::read_to_string(host.config()).unwrap();
    fs::write(host.config(), text.replace("\ninsecure = true", "")).unwrap();
    host.fails("check", 1, "hidra.key: no such file");
    host.succeeds("keygen");
    assert_eq!(host.checked()["key_count"], 1);
}

#[test]
fn a_rotation_adds_a_key_and_then_drops_the_older_without_showing_either() {
    let host = Host::new();
    let mut shown = host.succeeds("keygen");
    let old = host.keys();
    shown.extend(host.succeeds(INIT));
    host.fails("keygen --retire", 1, "only one key");
    shown.extend(host.succeeds("keygen --rotate"));
    let both = host.keys();
    host.fails("keygen --rotate", 1, "--retire");
    for line in ["check", "check --json", "keygen --retire --json"] {
        shown.extend(host.succeeds(line));
    }
    assert_eq!([old, host.keys()].concat(), both);
    let shown = String::from_utf8(shown).unwrap();
    assert!(shown.contains("Keys: 2 in") && !both.iter().any(|key| shown.contains(&key[..8])));
}

#[test]
fn keygen_writes_where_the_configuration_or_its_argument_says() {
    let host = Host::new();
    host.succeeds(INIT);
    let text = fs::read_to_string(host.config()).unwrap();
    fs::write(host.config(), text.replace("\"hidra.key", "\"secret/one")).unwrap();
    host.succeeds("keygen");
    let named = host.0.path().join("two");
    host.succeeds(&format!("keygen {}", named.display()));
    assert!(host.config().with_file_name("secret/one").exists() && named.exists());
}

#[test]
fn a_key_file_that_others_can_read_is_refused() {
    let host = Host::new();
    host.succeeds(INIT);
    fs::set_permissions(host.key_file(), fs::Permissions::from_mode(0o644)).unwrap();
    for line in ["check", "keygen --rotate", &format!("{INIT} --force")] {
        host.fails(line, 1, "chmod 600");
    }
}

#[test]
fn check_names_a_node_that_the_cluster_cannot_lose() {
    let warning = |line: &str, from: &str, to: &str| {
        let host = Host::new();
        host.succeeds(line);
        let text = fs::read_to_string(host.config()).unwrap();
        fs::write(host.config(), text.replacen(from, to, 1)).unwrap();
        host.checked()["warnings"][0].as_str().unwrap_or("none").to_owned()
    };
    let pair = warning(INIT, "tie_breaker = 1", "tie_breaker = 2");
    assert!(pair.contains("without node 2") && pair.contains("witness"), "{pair}");
    let three = format!("{INIT} 020000000003");
    assert!(warning(&three, "votes = 1", "votes = 2").starts_with("without node 1"));
    assert_eq!(warning(&three, "", ""), "none");
}

#[test]
fn the_settings_that_init_comments_out_are_valid() {
    let host = Host::new();
    host.succeeds(INIT);
    let mut expected = host.checked();
    expected["port_group"] = json!("hidra");
    expected["watchdog"] = json!({ "device": "/dev/watchdog", "timeout_ns": 5_000_000_000u64 });
    let mut text = fs::read_to_string(host.config()).unwrap().replace("\npreset", "\n# preset");
    for key in ["port_group", "state_dir", "heartbeat", "lease", "[watchdog]", "device", "timeout"]
    {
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
    host.fails(&format!("{INIT} --second-addresses 020000000101"), 1, "each of the 2 nodes");
    host.fails(&format!("{INIT} --witness 3"), 1, "one of 1 2");
    host.fails(&format!("{INIT} --watchdog 1.5"), 1, "whole seconds");
    assert!(!host.key_file().exists());
    let many: Vec<_> = (0..127).map(|n| format!("0400000000{n:02x}")).collect();
    host.fails(&format!("{INIT} {}", many.join(" ")), 1, "at most 128 nodes");
    host.fails("check", 1, "hidra.toml: no such file; write one with `hidractl init`");
}

const COROSYNC: &str = include_str!("corosync.conf");
const ANSWERS: &str = "02-00-00-00-00-0A\r\n\r\n020000000002\n020000000003\neth1\n";

/// What `init --from` says on stderr, and whether it succeeded.
fn import(host: &Host, corosync: &[u8], options: &str, answers: &str) -> (String, bool) {
    let [file, input] = ["corosync.conf", "answers"].map(|name| host.0.path().join(name));
    fs::write(&file, corosync).and(fs::write(&input, answers)).unwrap();
    let mut command = host.command(format!("init --from {} {options}", file.display()).trim());
    let output = command.stdin(fs::File::open(input).unwrap()).output().unwrap();
    (String::from_utf8(output.stderr).unwrap(), output.status.success())
}

#[test]
fn init_carries_over_a_corosync_cluster_and_names_what_it_leaves() {
    let saved = format!("\u{feff}{}", COROSYNC.replace('\n', " \r\n\r\n").replace("node", "Node"));
    for (corosync, options, answers) in [
        (COROSYNC.as_bytes(), "", ANSWERS),
        (&[b"# caf\xe9\n", COROSYNC.as_bytes()].concat(), "", ANSWERS),
        (saved.as_bytes(), "--interface eth1 02000000000a 020000000002 020000000003", ""),
    ] {
        let host = Host::new();
        let (said, has_succeeded) = import(&host, corosync, options, answers);
        assert!(has_succeeded && !said.contains("c2VjcmV0"), "{said}");
        for part in ["192.0.2.9 is now node 2", "totem.token (a silent", "totem.interface.link"] {
            assert!(said.contains(part), "no {part} in {said}");
        }
        assert_eq!(said.contains("address of node 7 (mx-a, 2001:db8::7): "), options.is_empty());
        let config = host.checked();
        assert_eq!(json!([config["name"], config["tie_breaker"]]), json!(["mail", 7]));
        let nodes = config["nodes"].as_array().unwrap().iter();
        let names = Vec::from_iter(nodes.clone().map(|it| [&it["name"], &it["ip"]]));
        assert_eq!(
            json!(names),
            json!([["mx-b", null], [null, "192.0.2.9"], ["mx-a", "2001:db8::7"]])
        );
        assert!(said.contains("no IP address is known for node 1 (mx-b)"), "{said}");
        let nodes = nodes.map(|it| json!([it["id"], it["votes"], it["address"], it["interface"]]));
        let node = |id, votes, last| json!([id, votes, format!("02:00:00:00:00:{last}"), "eth1"]);
        assert!(nodes.eq([node(1, 1, "02"), node(2, 1, "03"), node(7, 2, "0a")]), "{config}");
    }
}

#[test]
fn an_import_that_cannot_be_whole_says_why_and_writes_nothing() {
    let host = Host::new();
    for (from, to, answers, expected) in [
        ("", "", "020000000001\n", "the input ended"),
        ("", "", "eth1\n", "is not an address"),
        ("", "", &"0".repeat(5000), "longer than 4096 bytes"),
        ("nodeid: 1", "nodeid: 7", ANSWERS, "the same nodeid"),
        ("quorum_votes: 2", "quorum_votes: 256", ANSWERS, "line 22: quorum_votes must be"),
        ("version: 2", "version 2", ANSWERS, "line 3: expected `key: value`"),
        ("quorum {", "quorum {\nmore {", ANSWERS, "lacks its `}`"),
        ("quorum {", &"a {\n".repeat(9), ANSWERS, "deeper than 8"),
        ("nodelist", "list", ANSWERS, "no nodelist"),
        ("node: 7", "node: 8", ANSWERS, "names no node"),
    ] {
        let (said, has_succeeded) =
            import(&host, COROSYNC.replacen(from, to, 1).as_bytes(), "", answers);
        assert!(!has_succeeded && said.contains(expected), "no {expected} in {said}");
        assert!(!host.config().exists() && !host.key_file().exists());
    }
}

#[test]
fn a_setting_that_is_no_utf8_is_refused_with_its_line() {
    let (said, has_succeeded) = import(&Host::new(), b"totem {\ncluster_name: caf\xe9\n}", "", "");
    assert!(!has_succeeded && said.contains("line 2: it is not UTF-8"), "{said}");
}

#[test]
fn doctor_goes_on_without_a_node_or_a_configuration() {
    let host = Host::new();
    let output = host.command("doctor").env("HIDRA_SOCKET", host.key_file()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text.contains("backend        failure") && text.contains("hidractl init"), "{text}");
}

/// Asks the server that `greeting` names, behind more idle clients than it keeps. Also returns
/// whether the latest of those was still connected when the answer came.
fn get(greeting: &str, path: &str) -> Option<(String, bool)> {
    let (address, began) = (greeting.split('/').nth(2)?.parse().ok()?, Instant::now());
    let patience = || Duration::from_secs(60).checked_sub(began.elapsed());
    let connect = || TcpStream::connect_timeout(&address, patience()?).ok();
    let idlers: Vec<_> = (0..300).map(|_| connect()).collect::<Option<_>>()?;
    let mut stream = connect()?;
    stream.set_read_timeout(Some(patience()?)).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let answer = io::read_to_string(stream).ok()?;
    let latest = idlers.last()?;
    latest.set_nonblocking(true).ok()?;
    Some((answer, latest.peek(&mut [0]).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock)))
}

#[test]
fn the_exporter_waits_for_no_idle_client_and_says_why_it_finds_no_node() {
    let host = Host::new();
    let mut command = host.command("metrics --listen 127.0.0.1:0");
    command.env("HIDRA_SOCKET", host.key_file()).stderr(Stdio::piped());
    let mut exporter = command.spawn().unwrap();
    let greeting = BufReader::new(exporter.stderr.take().unwrap()).lines().next();
    let greeting = greeting.and_then(Result::ok).unwrap_or_default();
    let [(metrics, is_ahead), (other, _)] =
        ["/metrics", "/"].map(|path| get(&greeting, path).unwrap_or_default());
    exporter.kill().unwrap();
    exporter.wait().unwrap();
    assert!(is_ahead && metrics.contains(" 503 ") && metrics.contains("hidrad"), "{metrics}");
    assert!(other.contains(" 404 "), "{other}");
}

#[test]
fn help_succeeds_only_if_nothing_else_was_asked_for() {
    let host = Host::new();
    for line in ["-h", "--version", "save --help", "help broadcast send", "broadcast send -h"] {
        assert!(!host.succeeds(line).is_empty(), "{line}");
    }
    for line in [
        "save kv -h",
        "keygen -host.key",
        "save -h file",
        "elect -h -- true",
        "broadcast send -h text",
    ] {
        host.fails(line, 2, "");
    }
}

#[test]
fn bad_arguments_are_usage_errors() {
    let host = Host::new();
    for (line, expected) in [
        ("init --name lab eth0", "is not an address"),
        ("init --name lab --preset slow 020000000001", "unknown preset"),
        ("keygen --rotate --retire", "cannot be used with"),
        ("force-quorum --yes", "--survivors"),
        ("force-quorum --survivors 1,0", "1..=128"),
        ("drop-replicas kv --yes", "--nodes"),
        ("drop-replicas kv --nodes 2,129", "1..=128"),
        ("wait --members 0", "1..=128"),
        ("wait --timeout soon", "write seconds"),
        ("step 1001 -- true", "1..=1000"),
        ("step 1", "<COMMAND>"),
        ("ping 129", "1..=128"),
        ("ping 1 --count 0", "--count"),
        ("elect web", "<COMMAND>"),
        ("elect web --grace 1ms -- true", "at least 20ms"),
        ("step 1 --deadline 2h -- true", "from 1ms to 1h"),
        ("step 1 --on-miss panic -- true", "retry, leave, carry-on"),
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

//! The configuration file, as people write it and as they get it wrong.

use std::time::Duration;

use hidra::config::{Config, ConfigError, NodeAddress};
use hidra::Backend;

const SAMPLE: &str = r#"version = 1
name = "lab"
interface = "eth0"

[timing]
preset = "fast"

[[node]]
id = 7
address = "02:00:00:00:00:07"
votes = 2
interface = "priv"

[[node]]
id = 3
address = "02:00:00:00:00:03"
"#;

fn edited(from: &str, to: &str) -> Result<Config, ConfigError> {
    assert!(SAMPLE.contains(from), "{from}");
    SAMPLE.replacen(from, to, 1).parse()
}

#[test]
fn defaults_are_filled_in() {
    let node = |id, votes, interface| {
        serde_json::json!({
            "id": id, "name": null, "ip": null, "address": format!("02:00:00:00:00:0{id}"), "second_address": null,
            "votes": votes, "witness": false, "interface": interface, "second_interface": null,
        })
    };
    assert_eq!(
        serde_json::json!(SAMPLE.parse::<Config>().unwrap()),
        serde_json::json!({
            "name": "lab", "mtu": 1500, "tie_breaker": 3, "port_group": null,
            "state_dir": "/var/lib/hidra", "heartbeat_ns": 8_000_000, "lease_ns": 80_000_000,
            "key_file": "hidra.key", "watchdog": null,
            "nodes": [node(3, 1, "eth0"), node(7, 2, "priv")],
        })
    );
}

#[test]
fn timing_may_be_spelled_out() {
    let config = edited("preset = \"fast\"", "heartbeat = \"100 ms\"\nlease = \"1.5s\"").unwrap();
    assert_eq!(config.heartbeat(), Duration::from_millis(100));
    assert_eq!(config.lease(), Duration::from_millis(1500));
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let saved = format!("\u{feff}{}", SAMPLE.replace('\n', " \r\n\r\n").replace("fast", "Fast"));
    assert_eq!(saved.parse::<Config>().unwrap(), SAMPLE.parse().unwrap());
}

#[test]
fn each_mistake_is_named_with_its_place() {
    let (name, preset) = ("name = \"lab\"", "preset = \"fast\"");
    let pasted_key = format!("name = 'a'\nkey_file = '{}'", "a5".repeat(32));
    let timing = "[timing]";
    let watchdog = |timeout| format!("[watchdog]\ntimeout = {timeout}\n[timing]");
    let slow_timing = "heartbeat = '100ms'\nlease = '1s'\n[watchdog]\ntimeout = '3s'";
    let cases = [
        ("version = 1", "version = 2\nnew = 1", "line 1, column 11: this release reads only"),
        ("version = 1", "", "no version"),
        ("= 1\n", "= 1\r", "line 1, column 12: not valid TOML: lines end in a lone carriage"),
        ("= 1", "=\u{a0}1", "line 1, column 10: not valid TOML: the character U+00A0"),
        ("interface", "interfce", "line 3, column 1: unknown field `interfce`"),
        ("preset", "prest", "line 6, column 1: unknown field `prest`"),
        ("votes", "vote", "line 11, column 1: unknown field `vote`"),
        ("lab", "", "line 2, column 8: the name must be"),
        ("lab", &"x".repeat(64), "line 2, column 8: the name must be"),
        (name, "name = 'a'\nmtu = 9001", "line 3, column 7: mtu must be from 1200 to 9000"),
        (name, "name = 'a'\ntie_breaker = 1", "line 3, column 15: tie_breaker must be"),
        (name, "name = 'a'\nstate_dir = 'here'", "line 3, column 13: state_dir must be"),
        ("fast", "quick", "line 6, column 10: unknown preset \"quick\""),
        (preset, "lease = '1s'", "line 6, column 9: give either a preset, or both"),
        (preset, "heartbeat = '1us'\nlease = '1s'", "line 6, column 13: the heartbeat must"),
        (preset, "heartbeat = '1s'\nlease = '2s'", "line 7, column 9: the lease must be 6 to"),
        (preset, "heartbeat = '1s'\nlease = '999years'", "line 7, column 9: the lease must be"),
        ("id = 3", "id = 7", "line 15, column 6: duplicate id 7"),
        ("id = 3", "id = 129", "line 15, column 6: a node's id must be from 1 to 128"),
        ("votes = 2", "votes = 256", "line 11, column 9: votes must be"),
        ("00:03", "00:07", "line 16, column 11: 02:00:00:00:00:07 collides with node 7's"),
        ("02:00:00:00:00:03", "192.0.2.1:7400", "line 16, column 11: node 7 has another kind"),
        ("00:03", "0g:03", "line 16, column 11: \"02:00:00:00:0g:03\" is not an address"),
        (name, "name = 'a'\nkey_file = 'k'\ninsecure = true", "line 3, column 12: insecure = true"),
        (name, "name = 'a'\nkey_file = ''", "line 3, column 12: key_file is empty"),
        (name, &pasted_key, "line 3, column 12: key_file is the path of a file, not a key"),
        (name, "name = 'a'\ninsecure = 'yes'", "line 3, column 12: invalid type: string"),
        ("id = 3", "id = 3\ninsecure = true", "line 16, column 1: `insecure` is part of the table"),
        (name, "name = 'a'\nsecond_interface = 'b'", "line 3, column 20: second_interface means"),
        ("id = 3", "id = 3\nsecond_interface = 'b'", "line 16, column 20: second_interface means"),
        ("id = 7", "id = 7\nsecond_address = '020000000107'", "line 16, column 6: node 3 has no"),
        (timing, "[watchdog]\n[timing]", "line 5, column 1: missing field `timeout`"),
        (timing, &watchdog("'1500ms'"), "line 6, column 11: a watchdog's timeout must be whole"),
        (preset, slow_timing, "line 9, column 11: the timeout must be at least 4s with this lease"),
        (timing, &watchdog("'0s'"), "line 6, column 11: a watchdog's timeout must be whole"),
        (timing, &watchdog("'601s'"), "line 6, column 11: a watchdog's timeout must be whole"),
        (
            timing,
            &watchdog("'2s'\ndevice = 'dog'"),
            "line 7, column 10: the watchdog's device must",
        ),
    ];
    for (from, to, expected) in cases {
        let message = edited(from, to).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{to}: {message}");
    }
}

#[test]
fn a_cluster_needs_a_node_with_a_vote() {
    let error = |nodes| format!("version = 1\nname = 'a'\n{nodes}").parse::<Config>().unwrap_err();
    assert!(error("").to_string().starts_with("no nodes"));
    let voteless = error("node = [{ id = 1, address = '020000000001', votes = 0 }]");
    assert!(voteless.to_string().starts_with("no node has a vote"));
    let idle = error("node = [{ id = 1, address = '020000000001', witness = true }]");
    assert!(idle.to_string().contains("every node is a witness"));
}

#[test]
fn the_key_file_counts_from_the_folder_of_the_configuration() {
    let directory = tempfile::tempdir().unwrap();
    let key_file = |setting: &str| {
        let path = directory.path().join("hidra.toml");
        std::fs::write(&path, format!("{setting}\n{SAMPLE}")).unwrap();
        Config::load(&path).unwrap().key_file().map(ToOwned::to_owned)
    };
    assert_eq!(key_file(""), Some(directory.path().join("hidra.key")));
    assert_eq!(key_file("insecure = false"), key_file(""));
    assert_eq!(key_file("key_file = 'a/b'"), Some(directory.path().join("a/b")));
    assert_eq!(key_file("key_file = '/a/b'"), Some("/a/b".into()));
    assert_eq!(key_file("insecure = true"), None);
}

#[test]
fn a_second_link_has_addresses_of_its_own_of_the_same_kind() {
    let with = |seven: &str, three: &str| {
        let text = SAMPLE.replace("id = 7", &format!("id = 7\nsecond_address = '{seven}'"));
        text.replace("id = 3", &format!("id = 3\nsecond_address = '{three}'")).parse::<Config>()
    };
    let config = with("020000000107", "020000000103").unwrap();
    assert_eq!(config.link_count(), 2);
    assert_eq!(config.nodes()[0].second_address, Some(NodeAddress::Mac([2, 0, 0, 0, 1, 3])));
    for (three, expected) in [
        ("020000000107", "line 17, column 18: 02:00:00:00:01:07 collides with node 7's"),
        ("020000000003", "line 17, column 18: 02:00:00:00:00:03 collides with node 3's"),
        ("192.0.2.1:7400", "line 17, column 18: node 7 has another kind"),
    ] {
        let message = with("020000000107", three).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn only_the_module_has_a_watchdog() {
    let with = |address| {
        let nodes = format!("node = [{{ id = 1, address = '{address}' }}]");
        format!("version = 1\nname = 'a'\n{nodes}\n[watchdog]\ntimeout = '1m'").parse::<Config>()
    };
    assert_eq!(with("020000000001").unwrap().watchdog().unwrap().timeout.as_secs(), 60);
    assert!(with("192.0.2.1:7400").unwrap_err().to_string().contains("remove [watchdog]"));
}

#[test]
fn the_usual_spellings_of_a_mac_address_agree() {
    let spellings = [
        "02:00:5e:0a:0b:0c",
        "02-00-5E-0A-0B-0C",
        "0200.5e0a.0b0c",
        "02005E0A0B0C",
        " 2:0:5e:a:b:c ",
    ];
    for text in spellings {
        assert_eq!(text.parse(), Ok(NodeAddress::Mac([2, 0, 0x5e, 10, 11, 12])), "{text}");
    }
}

#[test]
fn addresses_that_no_node_can_have_are_refused() {
    let macs = ["", "02:00:00:00:00", "02:00:00:00:00:+1", "ff:ff:ff:ff:ff:ff", "000000000000"];
    let sockets = ["192.0.2.1", "192.0.2.1:0", "192.0.2.1:65535", "0.0.0.0:7400", "host:7400"];
    for text in macs.into_iter().chain(sockets) {
        assert!(text.parse::<NodeAddress>().is_err(), "{text}");
    }
}

#[test]
fn a_daemon_takes_two_ports() {
    let beside = |other: &str| {
        let text = SAMPLE.replace("02:00:00:00:00:07", "127.0.0.1:7400");
        text.replace("02:00:00:00:00:03", other).parse::<Config>()
    };
    assert_eq!(beside("127.0.0.1:7402").unwrap().backend(), Backend::Daemon);
    assert!(beside("[::ffff:127.0.0.1]:7401").unwrap_err().to_string().contains("collides"));
    assert!(beside("[::1]:7500").unwrap_err().to_string().contains("another version of IP"));
}

#[test]
fn a_file_that_is_not_a_configuration_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("hidra.toml");
    assert!(matches!(Config::load(&path), Err(ConfigError::Missing)));
    assert!(matches!(Config::load(directory.path()), Err(ConfigError::Unreadable(_))));
    assert!(matches!(Config::load("/dev/zero"), Err(ConfigError::TooLarge)));
    std::fs::write(&path, b"\xff\xfev\0").unwrap();
    assert!(matches!(Config::load(&path), Err(ConfigError::NotUtf8)));
}

#[test]
fn nodes_have_names_and_ip_addresses_of_their_own() {
    const FROZEN: &str = include_str!("../../../../tests/frozen/hidra-1-names.toml");
    let config: Config = FROZEN.parse().unwrap();
    let nodes =
        config.nodes().iter().map(|it| (it.name.as_deref(), it.ip_address().unwrap().to_string()));
    let expected = [
        (Some("db-a"), "192.0.2.1"),
        (Some("db-b.example.org"), "2001:db8::2"),
        (None, "198.51.100.3"),
    ];
    assert!(nodes.eq(expected.map(|it| (it.0, it.1.into()))));
    for (from, to, expected) in [
        ("db-b.example.org", "DB-A", "line 12, column 8: node 1 has that name too"),
        ("db-a", "db a", "line 6, column 8: a node's name must be"),
        ("db-a", "", "line 6, column 8: a node's name must be"),
        ("2001:db8::2", "192.0.2.1", "line 13, column 6: node 1 has that ip too"),
        ("192.0.2.1", "0.0.0.0", "line 7, column 6: ip must be an address of that one node"),
        ("192.0.2.1", "192.0.2.1/24", "line 7, column 6: invalid IP address"),
    ] {
        let error = FROZEN.replace(from, to).parse::<Config>().unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_file_of_version_1_keeps_its_meaning() {
    let config: Config = include_str!("../../../../tests/frozen/hidra-1.toml").parse().unwrap();
    let (watchdog, key_file) = (config.watchdog().unwrap(), config.key_file().unwrap());
    let paths = [key_file, config.state_dir(), &watchdog.device].map(|it| it.to_str().unwrap());
    assert_eq!(paths, ["/etc/hidra/other.key", "/srv/hidra", "/dev/watchdog1"]);
    let times = [config.heartbeat(), config.lease(), watchdog.timeout];
    assert_eq!(times, [10, 200, 3000].map(Duration::from_millis));
    let settings = (config.name(), config.mtu(), config.tie_breaker(), config.port_group());
    assert_eq!(settings, ("frozen", 9000, 5, Some("hidra")));
    let nodes = config.nodes().iter().map(|it| {
        let nics = [&it.interface, &it.second_interface].map(|name| name.as_deref().unwrap());
        let addresses = format!("{} {}", it.address, it.second_address.unwrap());
        format!("{} {addresses} {} {} {}", it.id, it.votes, it.witness, nics.join(" "))
    });
    assert!(nodes.eq([
        "5 02:00:00:00:00:05 02:00:00:00:01:05 2 false a b",
        "128 02:00:00:00:00:80 02:00:00:00:01:80 1 true eth1 eth2",
    ]));
}

//! Service managers on `hidrad`, and what they make of their files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use hidra_conformance::{eventually, until, Cluster, Running};
use nix::sys::signal::Signal;

#[test]
fn a_command_moves_fails_over_and_outlasts_its_manager() -> Result<()> {
    let cluster = Cluster::start()?;
    let runs = cluster.file("runs");
    // A second copy would not get the lock.
    let script = format!(
        "exec 3>>{runs:?}; flock -n 3 || echo overlap >&3; echo $HIDRA_NODE >&3; exec sleep 600"
    );
    let service = format!(
        "nodes = [1, 2, 3]\nstop_time = '2s'\n[[resource]]\ncommand = ['sh', '-c', '{script}']"
    );
    let start = |id| {
        cluster.put_service(id, "job.toml", &service)?;
        Running::start(cluster.hidractl(id)?.args(["service", "manager"]))
    };
    let await_runs =
        |text: &str| until(text, || Ok(fs::read_to_string(&runs).is_ok_and(|it| it == text)));
    let mut managers = [start(1)?, start(2)?, start(3)?];
    await_runs("1\n")?;
    managers[0].signal(Signal::SIGTERM)?;
    eventually("the manager to end", || managers[0].exit_status())?;
    managers[0] = start(1)?;
    until("the move", || Ok(cluster.attempt(1, "service move job 3")?.0 == Some(0)))?;
    await_runs("1\n3\n")?;
    cluster.run(3, "down")?;
    await_runs("1\n3\n1\n")?;
    cluster.run(2, "service stop job").map(drop)
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_its_cause() -> Result<()> {
    const COMMAND: &str = "[[resource]]\ncommand = ['true']\n";
    const ADDRESS: &str = "[[resource]]\ninterface = 'eth0'\naddress = ";
    let cluster = Cluster::start()?;
    cluster.put_service(1, "other.toml", format!("with = 'job'\n{ADDRESS}'192.0.2.9/24'"))?;
    for (text, complaint) in [
        (String::new(), "line 1: a service has from 1 to 32"),
        (format!("{COMMAND}nodes = [1]"), "line 3: `nodes` is part of the table above"),
        (format!("{COMMAND}node = 1"), "line 3: unknown field `node`"),
        (COMMAND.replace('\n', "\r"), "line 1: lines end in a lone carriage return"),
        (format!("failback =\u{a0}true\n{COMMAND}"), "line 1: the character U+00A0"),
        ("[[resource]]\ncommand = 'sleep 9'".into(), "expected a list, such as"),
        ("[resource]\ncommand = ['true']".into(), "expected double brackets"),
        (format!("\nnodes = [1, 1]\n{COMMAND}"), "line 2: list the ids"),
        (format!("nodes = [7]\n{COMMAND}"), "line 1: only the nodes 1 2 3"),
        (format!("with = 'other'\n{COMMAND}"), "line 1: this leads back to job"),
        (format!("apart = [\n'other']\n{COMMAND}"), "line 2: job must also be with other"),
        (format!("apart = ['none']\n{COMMAND}"), "line 1: there is no service \"none\""),
        (format!("grace = '1h'\n{COMMAND}"), "line 1: with this cluster's lease"),
        (format!("{COMMAND}stop_timeout = 'soon'"), "line 3: write seconds"),
        (
            format!("{COMMAND}unit = 'nginx'"),
            "line 2: this does not belong to the unit nginx.service",
        ),
        (format!("{COMMAND}check = {{ http = 'https://a/' }}"), "line 3: write a URL"),
        (
            format!("{COMMAND}check = {{ tcp = '127.0.0.1:1', command = ['true'] }}"),
            "line 3: a check has only one",
        ),
        (format!("{ADDRESS}'192.0.2.1'"), "line 3: write an address with the length"),
        (format!("{ADDRESS}'192.0.2.9/32'"), "the address 192.0.2.9 belongs to job already"),
        (format!("{COMMAND}[[resource]]\nmount = '/'"), "line 4: write the whole path"),
        (format!("{COMMAND}[[resource]]\nunit = 'a*'"), "line 4: write the name of one unit"),
        (format!("{COMMAND}[[resource]]\nocf = 'heartbeat:../x'"), "line 4: write a provider"),
        (
            format!("{COMMAND}[[resource]]\nunit = 'a'"),
            "line 3: the unit a.service could outlive its lease",
        ),
        ("wait_for_fencing = false\n[[resource]]\nunit = 'a'".into(), "line 1: a mount, a unit"),
        (format!("{COMMAND}#{}", "x".repeat(70_000)), "larger than 64 KiB"),
    ] {
        cluster.put_service(1, "job.toml", text)?;
        cluster.refuses(1, "service check", complaint)?;
    }
    cluster.put_service(1, "job.toml", b"\n# caf\xe9\n")?;
    cluster.refuses(1, "service check", "line 2: this is not UTF-8")?;

    for (setting, warning) in [
        ("user = 'nosuch'", "no user nosuch"),
        ("check = { command = ['nosuch'] }", "no program \"nosuch\""),
    ] {
        cluster.put_service(1, "job.toml", format!("{COMMAND}{setting}"))?;
        assert!(cluster.run(1, "service check")?.contains(warning));
    }
    cluster.put_service(1, "job.toml", format!("\u{feff}{}", COMMAND.replace('\n', "\r\n")))?;
    ["job.toml~", ".job.toml.swp", "job.conf"]
        .iter()
        .try_for_each(|it| cluster.put_service(1, it, "!"))?;
    let said = cluster.run(1, "service check")?;
    assert!(
        said.contains("valid: job, other.") && said.matches("is ignored").count() == 1,
        "{said}"
    );
    cluster.put_service(
        1,
        "../fencing.toml",
        "\n[[node]]\nid = 1\nagent = 'a'\nparameters = { action = 'status' }",
    )?;
    cluster.refuses(1, "service check", "line 2: the action is no parameter")?;
    let file = cluster.services_root(1).join("etc/hidra/services/job.toml");
    fs::set_permissions(file, Permissions::from_mode(0o664))?;
    cluster.refuses(1, "service check", "others can write")
}

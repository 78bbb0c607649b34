//! `docs/install.md`, followed on stock Debian 13 with systemd.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use hidra_guest_tests::manual::{commands, REPOSITORY};
use hidra_lab::{Builder, Lab, Link};

const PAGE: &str = "docs/install.md";

/// An emulated guest needs a good part of this for the kernel's Rust metadata.
const PATIENCE: Duration = Duration::from_secs(2 * 60 * 60);

const EVERYTHING_OF_HIDRA: &str =
    "find / /dev /run /sys/module -xdev -iname '*hidra*' -not -iname '*hidraw*' \
    -not -path '/tmp/*' -not -path '/run/log/*' -not -path '/run/systemd/*'";

fn debian(disk: impl AsRef<Path>) -> Builder {
    Lab::builder().system_disk(disk.as_ref()).two_links()
}

fn type_in(lab: &Lab, node: usize, script: &str) -> hidra_lab::Result<String> {
    let began = Instant::now();
    let output = lab.exec_within(node, &["bash", "-ec", script], PATIENCE)?.success()?;
    eprintln!("node{node} ({} s)# {script}\n{output}", began.elapsed().as_secs());
    Ok(output)
}

fn expect(lab: &Lab, node: usize, script: &str, phrase: &str) -> Result<()> {
    ensure!(type_in(lab, node, script)?.contains(phrase), "`{script}` did not print {phrase:?}");
    Ok(())
}

/// One guest, with the packages' files in `/tmp`.
fn stock_debian() -> Result<Lab> {
    let stock = debian(format!("{REPOSITORY}/target/debian.disk"));
    let lab = stock.nodes(1).cpus(2).memory_mib(4096).boot()?;
    for package in fs::read_dir(format!("{REPOSITORY}/target/packages"))? {
        let package = package?;
        lab.put_file(
            1,
            package.path(),
            &format!("/tmp/{}", package.file_name().to_string_lossy()),
        )?;
    }
    Ok(lab)
}

/// Building takes long, so one guest does it, and the nodes are copies of that.
fn install(disk: &Path) -> Result<()> {
    let lab = stock_debian()?;
    let [update, packages, kernel, nic, reboot] = commands(PAGE, "Each node");
    type_in(&lab, 1, &update)?;
    type_in(&lab, 1, &packages)?;
    // Debian's own kernel has no Rust, and that fails nothing.
    expect(&lab, 1, "dkms status", ": added")?;
    type_in(&lab, 1, &format!("{kernel} || ! cat /var/lib/dkms/hidra/*/build/make.log >&2"))?;
    expect(&lab, 1, "dkms status", ": installed")?;
    type_in(&lab, 1, &nic)?;
    assert_eq!(reboot, "reboot");
    lab.shut_down(1)?;
    lab.save_disk(1, disk)?;
    Ok(lab.finish()?)
}

fn form_the_cluster(lab: &Lab) -> Result<()> {
    let [init, start, wait, doctor] = commands(PAGE, "The cluster");
    let addresses = [1, 2, 3].map(|node| Link::Second.mac_address(node)).join(" ");
    type_in(lab, 1, &init.replace("MAC1 MAC2 MAC3", &addresses))?;
    let archive = lab.sh(1, "tar -c -C /etc hidra | base64")?;
    for node in [2, 3] {
        lab.sh(node, &format!("echo '{archive}' | base64 -d | tar -x -C /etc"))?;
    }
    for command in [start, wait, doctor] {
        lab.on_each(|node| type_in(lab, node, &command))?;
    }
    expect(lab, 1, "hidractl --json status", r#""backend":"module""#)
}

fn use_what_came_with_it(lab: &Lab) -> Result<()> {
    expect(lab, 1, "modinfo -F signer hidra", "DKMS module signing key")?;
    // At its default width, `man` caches the page in a file that no package owns.
    expect(lab, 1, "MANWIDTH=100 man hidractl-up", "--bootstrap")?;
    expect(lab, 1, ". /usr/share/bash-completion/completions/hidractl; complete -p", "hidractl")?;

    let as_nobody = "setpriv --reuid=nobody --regid=nogroup";
    expect(lab, 1, &format!("! {as_nobody} --clear-groups hidractl 2>&1"), "no permission")?;
    expect(lab, 1, &format!("{as_nobody} --groups=hidra hidractl"), "prod")?;

    let scrape = "systemctl start hidra-metrics
        until exec 3<>/dev/tcp/127.0.0.1/9740; do systemctl -q is-active hidra-metrics; done
        printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; grep hidra_votes <&3";
    expect(lab, 1, scrape, "hidra_votes 3")?;
    type_in(lab, 1, "systemctl reload hidra; systemctl restart hidra-backend")?;
    expect(lab, 1, "hidractl wait --timeout 600; hidractl history | grep -c ' up, '", "1")
}

fn reboot_a_node(lab: &Lab) -> Result<()> {
    let wait = |members| format!("hidractl wait --members {members} --timeout 600");
    // A service that needs the cluster finds the node up, when it starts and when it stops.
    let service = "[Unit]\nRequires=hidra-online.service\nAfter=hidra-online.service
        [Service]\nType=oneshot\nRemainAfterExit=yes\nStandardOutput=append:/root/seen
        ExecStart=hidractl --json status\nExecStop=hidractl --json status
        [Install]\nWantedBy=multi-user.target\n";
    lab.put(3, service.as_bytes(), "/etc/systemd/system/tenant.service", 0o644)?;
    lab.put(3, b"#!/bin/sh\necho $HIDRA_ARRIVED >>/run/arrivals\n", "/etc/hidra/steps/10", 0o755)?;
    type_in(lab, 3, &format!("{}; systemctl enable --now tenant hidra-step@10", wait(3)))?;

    lab.shut_down(3)?;
    type_in(lab, 2, &wait(2))?;
    let last_view = "hidractl history | grep -F 'members' | tail -n 1";
    expect(lab, 2, last_view, "node 3 said goodbye")?;
    lab.power_on(3)?;
    type_in(lab, 2, &wait(3))?;
    // Its first view had the step already.
    expect(lab, 3, "head -n 1 /run/arrivals", "3")?;
    type_in(lab, 3, "systemctl disable tenant hidra-step@10; rm -r /etc/hidra/steps")?;
    expect(lab, 3, r#"grep -c '"state":"down"' /root/seen || wc -l </root/seen"#, "0\n3\n")
}

/// The unit must not excuse a node from fencing on its own.
fn stop_with_a_watchdog(lab: &Lab) -> Result<()> {
    let alone = format!(
        "systemctl stop hidra; rm /var/lib/hidra/node.state; modprobe softdog
        hidractl init --force --name alone --interface eth1 --watchdog 60s {}
        systemctl start hidra-online",
        Link::Second.mac_address(2)
    );
    type_in(lab, 2, &alone)?;
    expect(lab, 2, "systemctl stop hidra-backend; hidractl --json status", r#""open":true"#)?;
    expect(lab, 2, "! dpkg --remove hidra 2>&1", "still up")?;

    lab.put(2, b"#!/bin/sh\n! findmnt /srv\n", "/etc/hidra/holds-nothing", 0o755)?;
    let stop = "systemctl start hidra; systemctl stop hidra; rm /etc/hidra/holds-nothing";
    expect(lab, 2, &format!("{stop}; hidractl --json status"), r#""state":"down""#)?;

    // The purge has to clear up after this operator, who did as the refusal says.
    let refused = "systemctl start hidra-online; ! dpkg --remove hidra 2>&1";
    expect(lab, 2, refused, "hidractl down")?;
    expect(lab, 2, "hidractl down; systemctl --failed", "hidra-module")
}

fn switch_to_the_daemon(lab: &Lab) -> Result<()> {
    let script =
        "systemctl stop hidra-module; systemctl disable hidra-module; systemctl enable hidrad
        rm /var/lib/hidra/node.state
        hidractl init --force --name alone 127.0.0.1:7400
        systemctl start hidra-online
        hidractl --json status";
    expect(lab, 1, script, r#""backend":"daemon""#)
}

fn purge(lab: &Lab) -> Result<()> {
    let script = commands::<2>(PAGE, "Removing").join("\n");
    lab.on_each(|node| type_in(lab, node, &script))?;
    for node in lab.nodes() {
        assert_eq!(type_in(lab, node, EVERYTHING_OF_HIDRA)?, "");
        assert_eq!(
            type_in(lab, node, "systemctl --failed --no-legend; pgrep -l hidra || true")?,
            ""
        );
    }
    Ok(())
}

#[test]
fn the_packages_are_installed_used_and_purged() -> Result<()> {
    // It stays, so that what follows can be run again. `make test-install` starts without it.
    let installed = Path::new(REPOSITORY).join("target/debian-installed.disk");
    if !installed.exists() {
        install(&installed)?;
    }
    let lab = debian(&installed).memory_mib(768).boot()?;
    form_the_cluster(&lab)?;
    use_what_came_with_it(&lab)?;
    reboot_a_node(&lab)?;
    stop_with_a_watchdog(&lab)?;
    switch_to_the_daemon(&lab)?;
    purge(&lab)?;
    Ok(lab.finish()?)
}

/// No later series exists yet, so a folder plays one. DKMS, its hook and systemd are the real ones.
#[test]
fn a_kernel_without_the_module_breaks_no_package_and_is_announced() -> Result<()> {
    let lab = stock_debian()?;
    let [update, packages, ..] = commands::<5>(PAGE, "Each node");
    type_in(&lab, 1, &format!("{update}; {packages}"))?;
    let address = Link::Second.mac_address(1);
    type_in(&lab, 1, &format!("hidractl init --name alone --interface eth1 {address}"))?;

    let later = "new=7.99.1-cloud-amd64; tree=/lib/modules/$new/build
        mkdir -p $tree/include; echo CONFIG_RUST=y >$tree/.config; depmod $new 2>/dev/null
        touch /boot/vmlinuz-$new
        for hook in dkms zz-hidra; do /etc/kernel/postinst.d/$hook $new /boot/vmlinuz-$new 2>&1; done";
    expect(&lab, 1, later, "no module for Linux 7.99.1")?;
    expect(&lab, 1, "hidractl doctor || true", "the newest kernel, 7.99.1")?;
    // The kernel that runs has no module either.
    expect(&lab, 1, "systemctl start hidra || cat /run/motd.d/hidra", "OUT OF ITS CLUSTER")?;
    expect(&lab, 1, "journalctl --sync; journalctl --priority emerg", "OUT OF ITS CLUSTER")?;

    // A series that is supported is built for, which fails in such a folder.
    let supported = later.replace("7.99.1", "7.3.99+deb13");
    ensure!(type_in(&lab, 1, &supported).is_err(), "DKMS skips a supported series too");
    Ok(lab.finish()?)
}

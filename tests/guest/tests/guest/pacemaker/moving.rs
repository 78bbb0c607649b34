//! A running cluster moves from Corosync to HIDRA and back, by the manual, with systemd, sbd and the packages.

use anyhow::{ensure, Result};
use hidra_guest_tests::corosync::{
    configuration, connect_fencing, showing_logs, Pacemaker, ADDRESS,
};
use hidra_guest_tests::manual::{commands, REPOSITORY};
use hidra_guest_tests::services::{self, AddressWatch, PowerSwitch, Systemd, OUTSIDER};
use hidra_lab::{mac_address, until, Lab, State};
use std::sync::Arc;

use super::PACEMAKER_LOG;

const PAGE: &str = "docs/corosync.md";

/// The lab's module stands where DKMS would put it, and the guest has nothing else of HIDRA.
fn prepare(lab: &Arc<Lab>, id: usize, switch: &PowerSwitch) -> Result<Systemd> {
    for package in std::fs::read_dir(format!("{REPOSITORY}/target/test-packages"))? {
        let package = package?;
        lab.put_file(
            id,
            package.path(),
            &format!("/tmp/{}", package.file_name().to_string_lossy()),
        )?;
    }
    lab.put(id, configuration("", "").as_bytes(), "/debian/etc/corosync/corosync.conf", 0o644)?;
    lab.sh(
        id,
        &format!(
            "{}; ip address add 10.0.0.{id}/24 dev eth0; rm /debian/usr/bin/hidra*
        mkdir -p /debian/lib/modules; cp -r /lib/modules/$(uname -r) /debian/lib/modules/
        cp /lib/modules/hidra.ko /debian/lib/modules/$(uname -r)/; chroot /debian /usr/sbin/depmod",
            services::public_script(id)
        ),
    )?;
    connect_fencing(lab, id, switch)?;
    Systemd::start(lab, id)
}

#[test]
fn the_resource_never_stops_and_sbd_then_resets_a_node_that_is_cut_off() -> Result<()> {
    let [install, init, timing, start_node, doctor] = commands(PAGE, "Prepare the nodes");
    let [maintain, stop, start, look, resume] = commands(PAGE, "Switch");
    let [remove] = commands(PAGE, "Go back");
    let (lab, switch) =
        (Arc::new(services::debian_lab().watchdog().bare().boot()?), PowerSwitch::default());
    showing_logs(&lab, PACEMAKER_LOG, || {
        lab.sh(OUTSIDER, &services::public_script(OUTSIDER))?;
        let nodes = lab.nodes().map(|id| prepare(&lab, id, &switch)).collect::<Result<Vec<_>>>()?;
        let on_all = |script: &str| nodes.iter().try_for_each(|it| it.sh(script).map(drop));
        let await_calm = || Pacemaker::await_calm_by(|script| nodes[0].sh(script));
        on_all(&start)?;
        Pacemaker::configure(|script| nodes[0].sh(script))?;
        let holder = await_calm()?;
        let watch = AddressWatch::start(&lab, ADDRESS)?;
        let changes = lab.spawn(holder, &["ip", "-o", "monitor", "address"])?;

        on_all(&format!("cd /tmp; dpkg --install hidra_*.deb; {install}"))?;
        nodes[0].sh(&format!(
            "printf '%s\\n' {} eth0 | {init}; {timing}",
            [1, 2, 3].map(mac_address).join(" ")
        ))?;
        for (file, mode) in [("/etc/hidra/hidra.toml", 0o644), ("/etc/hidra/hidra.key", 0o600)] {
            let text = lab.sh(1, &format!("cat {file}"))?;
            [2, 3].into_iter().try_for_each(|id| lab.put(id, text.as_bytes(), file, mode))?;
        }
        on_all(&start_node)?;
        until("a verdict of ok", || {
            Ok(nodes[1].sh(&format!("{doctor} | grep '^corosync *ok'")).is_ok())
        })?;

        let switch_over = |daemon: &str, meanwhile: &str| {
            nodes[0].sh(&maintain)?;
            on_all(&stop)?;
            on_all(meanwhile)?;
            on_all(&start)?;
            on_all(&format!(
                "grep -x {daemon} /proc/$(systemctl show --value -p MainPID corosync)/comm"
            ))?;
            let sees_all = format!("{look} >/tmp/look; grep 'Online: . node1 node2 node3 ' /tmp/look; grep 'web.*Started node{holder}' /tmp/look");
            until("the resource to be found", || Ok(nodes[0].sh(&sees_all).is_ok()))?;
            nodes[0].sh(&resume)?;
            ensure!(await_calm()? == holder, "the resource has moved");
            Ok(())
        };
        switch_over("hidra-corosync", "true")?;
        switch_over("corosync", &remove)?;

        changes.signal(hidra_lab::Signal::SIGKILL);
        assert!(!changes.wait(hidra_lab::PATIENCE)?.stdout.contains(ADDRESS));
        assert_eq!((watch.holders()?, switch.cut()), (vec![holder], vec![]));
        println!(
            "Node {holder} has kept the address, and has answered {} pings.",
            watch.answers()?.len()
        );

        // The fence agent does nothing meanwhile, so only sbd's watchdog can stop the node.
        switch_over("hidra-corosync", &format!("cd /tmp; {install}"))?;
        switch.hold(true);
        lab.switch().partition(&[&[holder], &[holder % 3 + 1, (holder + 1) % 3 + 1]])?;
        until("the reset", || Ok(lab.state(holder)? == State::Stopped))?;
        switch.hold(false);
        until("the move", || Ok(watch.holders()?.len() == 2))?;
        Ok(lab.expect_no_kernel_warning()?)
    })
}

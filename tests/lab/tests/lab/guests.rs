//! The lab itself, on two bare guests.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use hidra_lab::{
    protocol::Terminal, until, Backend, Builder, Error, Lab, Link, Signal, State, PATIENCE,
};

fn native() -> Builder {
    Lab::builder().backend(Backend::Native).nodes(1).bare()
}

#[test]
fn a_native_disk_loses_what_was_written_and_not_flushed() -> Result<()> {
    let lab = native().boot()?;
    // Direct writes pass the page cache by. Blocks this far in are free in a new file system.
    let write = |block, flags| {
        let dd =
            format!("dd of=/dev/vda bs=4096 seek={block} count=1 iflag=fullblock oflag=direct");
        lab.sh(1, &format!("yes | {dd} conv=notrunc{flags}"))
    };
    let read = |block| {
        lab.sh(1, &format!("dd if=/dev/vda bs=4096 skip={block} count=1 iflag=direct | head -c 1"))
    };
    // Nothing else then flushes the disk.
    lab.sh(1, "umount /etc/hidra /var/lib/hidra")?;
    write(120_000, ",fsync")?;
    write(120_001, "")?;
    assert_eq!([read(120_000)?, read(120_001)?], ["y", "y"]);
    lab.kill(1)?;
    lab.power_on(1)?;
    assert_eq!([read(120_000)?, read(120_001)?], ["y", "\0"]);
    Ok(lab.finish()?)
}

/// The toolchain is a Debian tree that every checkout has.
#[test]
fn a_native_guest_runs_the_programs_of_a_tree_and_cannot_change_it() -> Result<()> {
    let tree = PathBuf::from(env::var("SYSROOT")?);
    let lab = Lab::builder().nodes(1).tree(&tree).boot()?;
    let program = "import json, sys; print(json.load(sys.stdin)['open'])";
    let script =
        format!("touch /usr/from-a-guest; hidractl status --json | python3 -c \"{program}\"");
    assert_eq!(lab.exec(1, &["chroot", "/debian", "bash", "-ec", &script])?.success()?, "True\n");
    assert!(!tree.join("usr/from-a-guest").exists());
    Ok(lab.finish()?)
}

#[test]
fn a_native_guest_without_a_tree_sees_no_file_of_the_host() -> Result<()> {
    let lab = native().boot()?;
    assert_eq!(lab.sh(1, "mkdir host; mount -t hostfs none host || true; ls host/")?, "");
    Ok(lab.finish()?)
}

#[test]
fn bare_guests() -> Result<()> {
    let lab =
        Lab::builder().nodes(2).bare().mtu(9000).two_links().watchdog().slub_debug().boot()?;
    the_image_has_its_tools(&lab)?;
    commands_report_output_and_status(&lab)?;
    processes_stream_and_take_signals(&lab)?;
    frames_cross_the_switch(&lab)?;
    the_second_link_is_apart_and_can_be_unplugged(&lab)?;
    only_a_freeze_stops_the_clock(&lab)?;
    a_stalled_disk_holds_a_write(&lab)?;
    the_disk_survives_a_kill_and_a_reboot(&lab)?;
    a_starved_watchdog_resets_its_guest(&lab)?;
    a_kernel_panic_fails_the_lab(lab)
}

fn the_image_has_its_tools(lab: &Lab) -> Result<()> {
    assert!(lab.sh(1, "ip -V")?.contains("iproute2"));
    assert_eq!(lab.sh(1, "ip -o address show eth0")?, "");
    assert_eq!(lab.sh(2, "cat /sys/class/net/eth0/address")?, "02:00:00:00:00:02\n");
    let groups = lab.sh(
        1,
        "setpriv --reuid alice --regid alice --init-groups unshare -Um true; id -Gn alice",
    )?;
    assert_eq!(groups, "alice hidra\n");
    lab.sh(
        1,
        "modprobe -a veth bridge sch_netem sch_tbf
        ip netns add other
        ip link add near type veth peer far netns other
        tc qdisc add dev near root netem delay 1ms",
    )?;
    Ok(())
}

fn commands_report_output_and_status(lab: &Lab) -> Result<()> {
    let output = lab.exec(1, &["sh", "-c", "sleep 1000 & printf 'a\\nb'; echo c >&2; exit 3"])?;
    assert_eq!((output.status, &*output.stdout, &*output.stderr), (3, "a\nb", "c\n"));
    assert!(matches!(lab.sh(1, "false"), Err(Error::Exited(_))));
    assert!(matches!(lab.exec(1, &["absent"]), Err(Error::Spawn { .. })));
    let overdue = lab.exec_within(1, &["sleep", "1000"], Duration::from_millis(10));
    assert!(matches!(overdue, Err(Error::Timeout { .. })));

    let text = "0123456789\n".repeat(30_000);
    lab.put(1, text.as_bytes(), "/tmp/new folder/text", 0o640)?;
    assert!(lab.sh(1, "cat new*/text; stat -c %a new*/text")? == text + "640\n");
    // More than the agent sends before it waits for the host to catch up.
    assert_eq!(lab.sh(1, "dd if=/dev/zero bs=1M count=9")?.len(), 9 << 20);
    Ok(())
}

fn processes_stream_and_take_signals(lab: &Lab) -> Result<()> {
    let mut cat = lab.spawn(1, &["cat"])?;
    let mut stdin = cat.stdin.take().unwrap();
    stdin.write_all(b"hello\n")?;
    assert_eq!(cat.next_line(PATIENCE)?.text, "hello");
    assert_eq!(lab.sh(1, "pidof cat")?, format!("{}\n", cat.pid()));
    cat.signal(Signal::SIGTERM);
    assert_eq!(cat.wait(PATIENCE)?.status, 128 + 15);

    let stty = lab.spawn_on(1, &["stty", "size"], Some(Terminal { rows: 30, columns: 90 }))?;
    assert_eq!(stty.wait(PATIENCE)?.success()?, "30 90\r\n");
    Ok(())
}

fn frames_cross_the_switch(lab: &Lab) -> Result<()> {
    lab.on_each(|node| lab.sh(node, &format!("ip address add 192.0.2.{node}/24 dev eth0")))?;
    lab.sh(1, "ping -c 1 -W 60 -s 8972 192.0.2.2")?;
    let counters = lab.switch().counters(1, 2)?;
    assert!(counters.sent_bytes > 9000 && counters.sent < 7, "fragmented: {counters:?}");
    lab.switch().cut(2, 1)?;
    assert_eq!(lab.exec(1, &["ping", "-c1", "-W1", "192.0.2.2"])?.status, 1);
    lab.switch().heal();
    lab.sh(1, "ping -c 1 -W 60 192.0.2.2")?;
    Ok(())
}

fn the_second_link_is_apart_and_can_be_unplugged(lab: &Lab) -> Result<()> {
    let address = |node| lab.sh(node, &format!("ip address add 198.51.100.{node}/24 dev eth1"));
    let index = || lab.sh(1, "cat /sys/class/net/eth1/ifindex");
    lab.on_each(address)?;
    lab.switch().cut(1, 2)?;
    lab.sh(1, "ping -c 1 -w 60 198.51.100.2")?;
    assert!(lab.switch_of(Link::Second)?.counters(1, 2)?.delivered > 0);

    let old_index = index()?;
    lab.unplug(1, Link::Second)?;
    assert_eq!(lab.sh(1, "ls /sys/class/net | grep eth[0-9]")?, "eth0\n");
    lab.heal()?;
    assert_ne!(index()?, old_index);
    address(1)?;
    lab.sh(1, "ping -c 1 -w 60 198.51.100.2")?;
    Ok(())
}

fn a_stalled_disk_holds_a_write(lab: &Lab) -> Result<()> {
    lab.stall_disk(1)?;
    let write = "echo begun; echo held >/var/lib/hidra/held; sync; echo synced";
    let mut writer = lab.spawn(1, &["sh", "-ec", write])?;
    writer.next_line(PATIENCE)?;
    assert!(matches!(writer.next_line(Duration::from_secs(2)), Err(Error::Timeout { .. })));
    lab.release_disk(1)?;
    assert_eq!(writer.next_line(PATIENCE)?.text, "synced");
    Ok(())
}

fn a_starved_watchdog_resets_its_guest(lab: &Lab) -> Result<()> {
    assert_eq!(lab.watchdog_reset(1)?, None);
    let began = Instant::now();
    let _feeder = lab.spawn(1, &["watchdog", "-F", "-T", "2", "-t", "1000", "/dev/watchdog"])?;
    let fired = lab.await_watchdog_reset(1, PATIENCE)?;
    assert!(fired - began > Duration::from_millis(1900), "{:?}", fired - began);
    Ok(())
}

fn only_a_freeze_stops_the_clock(lab: &Lab) -> Result<()> {
    let uptime =
        || -> Result<f64> { Ok(lab.sh(2, "cut -d ' ' -f 1 /proc/uptime")?.trim().parse()?) };
    // The seconds that pass in the guest and on the host, across a halt of one second.
    let seconds_across = |halt: fn(&Lab, usize) -> hidra_lab::Result<()>| -> Result<(f64, f64)> {
        let began = Instant::now();
        let before = uptime()?;
        halt(lab, 2)?;
        assert!(matches!(lab.sh(2, "true"), Err(Error::Paused(2))));
        lab.sh(1, "sleep 1")?;
        lab.resume(2)?;
        Ok((uptime()? - before, began.elapsed().as_secs_f64()))
    };
    let (in_guest, _) = seconds_across(Lab::pause)?;
    assert!(in_guest > 0.9, "{in_guest}");
    let (in_guest, on_host) = seconds_across(Lab::freeze)?;
    assert!(on_host - in_guest > 0.9, "{in_guest} of {on_host}");
    Ok(())
}

fn the_disk_survives_a_kill_and_a_reboot(lab: &Lab) -> Result<()> {
    lab.on_each(|node| {
        lab.sh(node, "touch /tmp/lost; echo kept >/var/lib/hidra/file; sync")?;
        assert!(matches!(lab.start(node), Err(Error::AlreadyStarted(_))));
        let sleeper = lab.spawn(node, &["sleep", "1000"])?;
        if node == 1 {
            let no_writeback = "echo 0 >/proc/sys/vm/dirty_writeback_centisecs";
            lab.sh(node, &format!("{no_writeback}; echo lost >/var/lib/hidra/unsynced"))?;
            lab.kill(node)?;
            assert!(matches!(sleeper.wait(PATIENCE), Err(Error::Lost { .. })));
            assert!(matches!(lab.sh(node, "true"), Err(Error::Stopped(_))));
            lab.start(node)?;
            lab.sh(node, "test ! -s /var/lib/hidra/unsynced")?;
        } else {
            lab.reboot(node)?;
        }
        assert_eq!(lab.sh(node, "test ! -e /tmp/lost; cat /var/lib/hidra/file")?, "kept\n");
        Ok(())
    })?;
    Ok(())
}

fn a_kernel_panic_fails_the_lab(lab: Lab) -> Result<()> {
    let warnings = lab.kernel_warnings()?;
    assert!(warnings.is_empty(), "{warnings:?}");
    assert!(matches!(lab.sh(2, "echo c >/proc/sysrq-trigger"), Err(Error::Lost { .. })));
    until("the guest to stop", || Ok(lab.state(2)? == State::Stopped))?;
    let Err(Error::KernelWarnings(warnings)) = lab.finish() else {
        panic!("the panic went unnoticed")
    };
    assert_eq!(warnings[0].node, 2);
    assert!(warnings[0].report.contains("sysrq triggered crash"));
    Ok(())
}

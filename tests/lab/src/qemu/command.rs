//! QEMU's command line.

use std::os::fd::RawFd;
use std::path::Path;
use std::process::Command;

use serde_json::{json, Value};

use super::tsc;
use crate::disk::Kernel;
use crate::machine::Launch;
use crate::{environment, Builder, Link, Watchdog};

/// QEMU's name for the guest's disk.
pub(super) const DISK: &str = "disk";

const KERNEL_ARGS: &[&str] = &[
    "console=ttyS0 reboot=t",
    // A paused or starved guest would otherwise conclude that its timers are broken.
    "tsc=reliable no_timer_check",
    // Time saved under emulation.
    "mitigations=off cryptomgr.notests init_on_alloc=0 audit=0 lsm=capability",
    "initcall_blacklist=load_system_certificate_list,crypto_kdf108_init,scx_init",
];

/// QEMU's name for a guest's NIC.
pub(super) fn nic_id(link: Link) -> String {
    format!("nic{}", link.number())
}

/// A NIC, as both the command line and `device_add` take it.
pub(super) fn nic_device(node: usize, link: Link, options: &Builder) -> Value {
    json!({
        "driver": "virtio-net-pci",
        "id": nic_id(link),
        "netdev": format!("link{}", link.number()),
        "romfile": "",
        "mac": link.mac_address(node),
        "host_mtu": options.mtu.unwrap_or(1500),
    })
}

pub(super) fn new(launch: &Launch, [kernel, initrd]: &Kernel, monitor: RawFd) -> Command {
    let &Launch { node, options, files, agent, nics } = launch;
    let (fixed, khz, common) = (KERNEL_ARGS.join(" "), *tsc::KHZ, launch.kernel_args());
    let kernel_args = format!("{fixed} tsc_early_khz={khz} {common}");
    let memory_mib = launch.memory_mib();
    let escaped = |path: &Path| path.to_string_lossy().replace(',', ",,");
    let (disk, console) = (escaped(&files.disk), escaped(&files.console));

    let chipset = if options.watchdog == Some(Watchdog::Ich9) { "q35" } else { "pc" };

    let mut command = Command::new("qemu-system-x86_64");
    command
        .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
        .args([
            "-machine",
            &format!("{chipset},i8042=off,smm=off,vmport=off"),
            "-accel",
            &environment::accelerator(),
        ])
        // x86-64-v2 for users' programs, RDRAND so that nothing waits for entropy, and the
        // instructions that a real node would encrypt with.
        .args(["-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand,+aes,+pclmulqdq"])
        .args(["-smp", &options.cpus.to_string(), "-m", &memory_mib.to_string()])
        .args([Path::new("-kernel"), kernel, Path::new("-initrd"), initrd])
        .args(["-append", &kernel_args])
        .args(["-chardev", &format!("file,id=console,append=on,path={console}")])
        .args(["-serial", "chardev:console"])
        .args(["-chardev", &format!("socket,id=monitor,fd={monitor}")])
        .args(["-mon", "chardev=monitor,mode=control"])
        // The first virtio device, which makes the port /dev/vport0p1.
        .args(["-device", "virtio-serial-pci,max_ports=2"])
        .args(["-chardev", &format!("socket,id=agent,fd={agent}")])
        .args(["-device", "virtserialport,chardev=agent"])
        // The host's page cache outlives a killed QEMU, so a flush need not reach the host's disk.
        .args(["-drive", &format!("if=none,id={DISK},format=raw,cache=unsafe,file={disk}")])
        .args(["-device", &format!("virtio-blk-pci,drive={DISK}")]);
    for (&link, nic) in options.links.iter().zip(nics) {
        command.args(["-netdev", &format!("socket,id=link{},fd={nic}", link.number())]);
        command.args(["-device", &nic_device(node, link, options).to_string()]);
    }
    if options.swap_disk {
        let swap = "if=none,id=swap,driver=null-co,read-zeroes=on,size=512M,snapshot=on";
        command.args(["-drive", swap, "-device", "virtio-blk-pci,drive=swap"]);
    }
    command.args(match options.watchdog {
        None => &[][..],
        Some(Watchdog::Generic) => &["-device", "i6300esb"],
        Some(Watchdog::Ich9) => &["-global", "ICH9-LPC.noreboot=false"],
        Some(Watchdog::Ipmi) => {
            &["-device", "ipmi-bmc-sim,id=bmc", "-device", "isa-ipmi-kcs,bmc=bmc"]
        }
    });
    // Each QEMU draws a new generation id.
    command.args(["-device", "vmgenid", "-action", "watchdog=reset"]);
    command
}

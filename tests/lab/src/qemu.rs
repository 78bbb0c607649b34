//! One QEMU process, which cannot outlive its owner.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::{io, thread};

use nix::fcntl::{fcntl, FcntlArg, FdFlag};
use nix::sys::signal::{kill, Signal};
use nix::sys::wait::{waitid, Id, WaitPidFlag};
use nix::unistd::{getppid, Pid};
use serde_json::{json, Value};

use crate::monitor::Monitor;
use crate::{environment, tsc, Builder, Link, Watchdog};

/// QEMU's name for the guest's disk.
pub(crate) const DISK: &str = "disk";

const KERNEL_ARGS: &[&str] = &[
    // Warnings reach the console. Chatter would not be worth the stalls of a serial port.
    "console=ttyS0 loglevel=5",
    // With -no-reboot, a panic ends QEMU, so that nobody waits for a dead guest.
    "panic=-1 reboot=t",
    // A paused or starved guest would otherwise conclude that its timers are broken.
    "tsc=reliable no_timer_check",
    // Time saved under emulation.
    "mitigations=off cryptomgr.notests init_on_alloc=0 audit=0 lsm=capability",
    "initcall_blacklist=load_system_certificate_list,crypto_kdf108_init,scx_init",
];

/// A guest's files, which last across its boots.
pub(crate) struct Files {
    pub disk: PathBuf,
    pub console: PathBuf,
    pub qemu_log: PathBuf,
}

/// A kernel and its initial RAM disk.
pub(crate) type Kernel = [PathBuf; 2];

pub(crate) struct Qemu {
    child: Child,
    pub monitor: Monitor,
    /// Dropping it ends the thread that forked QEMU.
    _parent_thread: mpsc::Sender<()>,
}

impl Qemu {
    /// Starts a guest whose NICs and agent port are the given sockets. With a saved `memory`, it runs
    /// on from there.
    pub fn launch(
        node: usize,
        options: &Builder,
        files: &Files,
        kernel: &Kernel,
        nics: &[UnixStream],
        agent: UnixStream,
        memory: Option<&Path>,
    ) -> io::Result<Self> {
        let (monitor, monitor_end) = UnixStream::pair()?;
        let monitor = Monitor::new(monitor)?;
        monitor.news.lock().unwrap().has_bmc = options.watchdog == Some(Watchdog::Ipmi);
        let lines = [agent.as_raw_fd(), monitor_end.as_raw_fd()];
        let nics = Vec::from_iter(nics.iter().map(AsRawFd::as_raw_fd));
        let mut command = command_line(node, options, files, kernel, lines, &nics);
        if let Some(memory) = memory {
            command.args(["-incoming", &format!("file:{}", memory.display())]);
        }
        let sockets = [&lines[..], &nics].concat();
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&files.qemu_log)?);

        let owner = Pid::this();
        let prepare = move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() != owner {
                return Err(io::ErrorKind::Interrupted.into());
            }
            for &socket in &sockets {
                // SAFETY: `launch` keeps the sockets open until the fork is over.
                let socket = unsafe { BorrowedFd::borrow_raw(socket) };
                fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            Ok(())
        };
        // SAFETY: `prepare` makes only async-signal-safe system calls, and does not allocate.
        unsafe { command.pre_exec(prepare) };

        // The death signal comes when the forking *thread* ends, and the caller's may be brief.
        let (report, spawned) = mpsc::channel();
        let (_parent_thread, dropped) = mpsc::channel();
        thread::spawn(move || {
            let _ = report.send(command.spawn());
            let _ = dropped.recv();
        });
        let child = spawned.recv().map_err(io::Error::other)??;
        Ok(Self { child, monitor, _parent_thread })
    }

    /// Stops the process, so that the guest's clock runs on. Returns once it has stopped.
    pub fn pause(&mut self) -> io::Result<()> {
        kill(self.pid(), Signal::SIGSTOP)?;
        // WNOWAIT leaves a dead child unreaped, so its pid stays ours to signal.
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.pid()), flags)?;
        Ok(())
    }

    pub fn unpause(&mut self) -> io::Result<()> {
        Ok(kill(self.pid(), Signal::SIGCONT)?)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// QEMU's name for a guest's NIC.
pub(crate) fn nic_id(link: Link) -> String {
    format!("nic{}", link.number())
}

/// A NIC, as both the command line and `device_add` take it.
pub(crate) fn nic_device(node: usize, link: Link, options: &Builder) -> Value {
    json!({
        "driver": "virtio-net-pci",
        "id": nic_id(link),
        "netdev": format!("cable{}", link.number()),
        "romfile": "",
        "mac": link.mac_address(node),
        "host_mtu": options.mtu.unwrap_or(1500),
    })
}

fn command_line(
    node: usize,
    options: &Builder,
    files: &Files,
    [kernel, initrd]: &Kernel,
    [agent, monitor]: [i32; 2],
    nics: &[i32],
) -> Command {
    let (fixed, chosen) = (KERNEL_ARGS.join(" "), options.kernel_args.join(" "));
    let (khz, extra) = (*tsc::KHZ, environment::kernel_args());
    let kernel_args = format!("{fixed} tsc_early_khz={khz} hostname=node{node} {extra} {chosen}");
    let memory_mib = options.memory_mib + environment::extra_mib();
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
        command.args(["-netdev", &format!("socket,id=cable{},fd={nic}", link.number())]);
        command.args(["-device", &nic_device(node, link, options).to_string()]);
    }
    if options.swap_disk {
        let swap = "if=none,id=swap,driver=null-co,read-zeroes=on,size=512M,snapshot=on";
        command.args(["-drive", swap, "-device", "virtio-blk-pci,drive=swap"]);
    }
    command.args(match options.watchdog {
        None => &[][..],
        Some(Watchdog::I6300esb) => &["-device", "i6300esb"],
        Some(Watchdog::Ich9) => &["-global", "ICH9-LPC.noreboot=false"],
        Some(Watchdog::Ipmi) => {
            &["-device", "ipmi-bmc-sim,id=bmc", "-device", "isa-ipmi-kcs,bmc=bmc"]
        }
    });
    // Each QEMU draws a new generation id.
    command.args(["-device", "vmgenid", "-action", "watchdog=reset"]);
    command
}

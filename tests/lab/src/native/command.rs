//! The command line of User-Mode Linux, which is also its kernel's.

use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, path};

use crate::machine::Launch;
use crate::Backend;

/// The size of a block of `kernel/disk.c`.
const PAGE_BYTES: u64 = 4096;

const KERNEL_ARGS: &[&str] = &[
    // System calls are caught by seccomp, which is quicker than ptrace and allows several processors.
    "seccomp=on",
    "con=null con0=null,fd:1",
    // It would otherwise measure its delay loop, which takes longer than all the rest of a boot.
    "lpj=10000000",
];

/// What the guest's devices stand on, besides the sockets.
pub(super) struct Descriptors {
    pub controls: RawFd,
    pub disk: RawFd,
    pub disk_cache: RawFd,
    pub shared_disk: Option<[RawFd; 2]>,
    pub tree: Option<RawFd>,
}

impl Descriptors {
    pub fn all(&self) -> Vec<RawFd> {
        let optional = self.shared_disk.into_iter().flatten().chain(self.tree);
        [self.controls, self.disk, self.disk_cache].into_iter().chain(optional).collect()
    }
}

pub(super) fn new(launch: &Launch, files: &Descriptors, disk_bytes: u64) -> io::Result<Command> {
    let &Launch { node, options, agent, nics, .. } = launch;
    let image = path::absolute(&options.image)?;
    let mut args = vec![
        KERNEL_ARGS.join(" "),
        format!("mem={}M ncpus={} initrd=initrd", launch.memory_mib(), options.cpus),
        format!("lab_controls={} lab_agent={agent} lab_node={node}", files.controls),
        format!("lab_disk={} lab_disk_cache={}", files.disk, files.disk_cache),
        format!("lab_disk_pages={}", disk_bytes / PAGE_BYTES),
        format!("lab_mtu={}", options.mtu.unwrap_or(1500)),
        format!("lab_watchdog={}", u8::from(options.watchdog.is_some())),
        // The default is the host's root, which a stray mount would then show, and let a test change.
        match files.tree {
            Some(tree) => format!("hostfs=/proc/self/fd/{tree}/. LAB_TREE=1"),
            None => "hostfs=/dev/null".into(),
        },
    ];
    args.extend((1..).zip(nics).map(|(link, nic)| format!("lab_link{link}={nic}")));
    // It has the size of the others.
    let pages = disk_bytes / PAGE_BYTES;
    args.extend(files.shared_disk.map(|[disk, log]| {
        format!("lab_shared_disk={disk} lab_shared_log={log} lab_shared_pages={pages}")
    }));
    args.push(launch.kernel_args());

    // A kernel's command line cannot hold every path, so it names files by descriptor or from here.
    let mut command = Command::new(image.join(Backend::Native.kernel_file()));
    command.current_dir(image).args(args.iter().flat_map(|it| it.split_whitespace()));
    // Each boot leaves a folder in `.uml` there.
    command.env("HOME", path::absolute(launch.files.disk.with_file_name("."))?);
    // A list of the host's processes then shows whose kernel it is.
    command.arg0(launch.files.disk.with_extension("linux"));
    Ok(command)
}

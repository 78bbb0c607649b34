//! A guest's disk, while no guest runs on it.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use crate::error::cannot;
use crate::Result;

/// A kernel and its initial RAM disk.
pub(crate) type Kernel = [PathBuf; 2];

/// Replicated objects are stored here. The file is sparse, so unused room costs the host nothing.
const BLANK_BYTES: u64 = 512 << 20;

/// Makes an empty file system.
pub(crate) fn format(disk: &Path) -> Result<()> {
    (File::create(disk).and_then(|file| file.set_len(BLANK_BYTES)))
        .map_err(cannot(format!("create {}", disk.display())))?;
    // The host's mke2fs.conf shows through the toolchain, and may be missing or differ.
    run(Command::new("mke2fs")
        .env("MKE2FS_CONFIG", "/dev/null")
        .args(["-qF", "-O", "has_journal,extent", "-b", "4096", "-I", "256", "-N", "16384"])
        .arg(disk))
}

/// Unlike `fs::copy`, this keeps the holes.
pub(crate) fn copy(original: &Path, disk: &Path) -> Result<()> {
    run(Command::new("cp").arg("--sparse=always").args([original, disk]))
}

/// Does a boot loader's job: fetches the kernel that a Debian system's links point to.
pub(crate) fn newest_kernel(disk: &Path) -> Result<Kernel> {
    let folder = disk.with_extension("boot");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).map_err(cannot(format!("create {}", folder.display())))?;
    let request = "rdump /boot /vmlinuz /initrd.img .";
    let disk = path::absolute(disk).map_err(cannot("find the guest's disk"))?;
    run(Command::new("debugfs").args(["-R", request]).arg(disk).current_dir(&folder))?;
    Ok(["vmlinuz", "initrd.img"].map(|link| folder.join(link)))
}

fn run(command: &mut Command) -> Result<()> {
    let outcome = command.output().and_then(|output| match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
    });
    let program = command.get_program().to_string_lossy();
    outcome.map_err(cannot(format!("run {program}, which scripts/toolchain provides")))
}

//! The kernel's table of mounts, and the processes that use them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::sys::signal::{kill, Signal};
use nix::unistd::Pid;

/// A line of `mountinfo`.
pub struct Mounted {
    pub id: u32,
    parent: u32,
    /// Its major and minor numbers, which are the same in all namespaces.
    device: Vec<u8>,
    pub target: PathBuf,
    pub source: PathBuf,
}

/// The table of the process with this folder in `/proc`.
pub fn of(process: &Path) -> io::Result<Vec<Mounted>> {
    let entry = |line: &[u8]| {
        let fields = Vec::from_iter(line.split(|&it| it == b' '));
        let [id, parent, device, _, target, rest @ ..] = &fields[..] else { return None };
        let number = |field| std::str::from_utf8(field).ok()?.parse().ok();
        let source = unescape(rest.iter().skip_while(|it| **it != b"-").nth(2)?);
        Some(Mounted {
            id: number(id)?,
            parent: number(parent)?,
            device: device.to_vec(),
            target: unescape(target),
            source,
        })
    };
    Ok(fs::read(process.join("mountinfo"))?.split(|&it| it == b'\n').filter_map(entry).collect())
}

/// The kernel writes a blank or a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&it| it == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(<[u8]>::split_first_chunk::<3>) {
        bytes.push(digits.iter().fold(0, |byte, digit| (byte << 3) | (digit & 7)));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

/// A mount with all that is mounted on it, each after its parent, and the other mounts.
pub fn split_at(root: Option<u32>) -> io::Result<(Vec<Mounted>, Vec<Mounted>)> {
    let (mut subtree, mut others): (Vec<_>, _) =
        of("/proc/self".as_ref())?.into_iter().partition(|it| Some(it.id) == root);
    while let Some(place) =
        others.iter().position(|it| subtree.iter().any(|parent| parent.id == it.parent))
    {
        subtree.push(others.remove(place));
    }
    Ok((subtree, others))
}

/// A forgotten shell in the folder must not get its node fenced.
pub fn kill_users(subtree: &[Mounted], others: &[Mounted]) {
    let Some(root) = subtree.first() else { return };
    let covered = Vec::from_iter(others.iter().filter(|it| it.target.starts_with(&root.target)));
    let is_within = |path: PathBuf| {
        path.starts_with(&root.target) && !covered.iter().any(|it| path.starts_with(&it.target))
    };
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid @ 2..) = process.file_name().to_str().and_then(|it| it.parse().ok()) else {
            continue;
        };
        let folders =
            ["fd", "map_files"].into_iter().flat_map(|it| fs::read_dir(process.path().join(it)));
        let open = folders.flatten().flatten().map(|it| it.path());
        let mut links =
            ["cwd", "root", "exe"].map(|it| process.path().join(it)).into_iter().chain(open);
        // In a container, the same path can mean another file.
        let sees_it =
            || of(&process.path()).is_ok_and(|all| all.iter().any(|it| it.device == root.device));
        if links.any(|it| it.read_link().is_ok_and(is_within)) && sees_it() {
            note!("killing process {pid}, which uses {}", root.target.display());
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

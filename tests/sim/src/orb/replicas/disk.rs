//! A replica's folder, on a disk that promises no more than POSIX does.
//!
//! What is not synced survives a power cut only by chance: each change of a name on its own, and each
//! write wholly, in part, or as garbage. A sync that fails drops its writes, as Linux's does.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path};

use hidra_orb_core::replication::storage::{Action, Files};

use crate::Rng;

/// A write within so many bytes at a file's start is never torn.
const SECTOR: usize = 512;
/// The folder above the replica's, and the replica's name there.
const PARENT: Inode = 0;
const OWN_NAME: &str = "object";

type Inode = usize;
type Place = (Inode, String);

/// What is wrong with a disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskFault {
    /// Nothing.
    #[default]
    None,
    /// No file can grow.
    Full,
    /// No sync succeeds.
    Failing,
}

/// One folder.
#[derive(Clone, Default)]
pub struct Disk {
    /// How many actions have changed it.
    pub changes: u64,
    files: BTreeMap<Inode, File>,
    last_inode: Inode,
    names: BTreeMap<Place, Inode>,
    synced_names: BTreeMap<Place, Inode>,
    unsynced_names: Vec<Move>,
}

#[derive(Clone, Default)]
struct File {
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Edit>,
}

#[derive(Clone)]
enum Edit {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

/// A creation, a removal or a rename.
#[derive(Clone)]
struct Move {
    inode: Inode,
    from: Option<Place>,
    to: Option<Place>,
}

impl Edit {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(offset, bytes) => {
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Self::Truncate(length) => file.resize(*length, 0),
        }
    }

    fn tear(&mut self, rng: &mut Rng) {
        match self {
            Self::Write(0, bytes) if bytes.len() <= SECTOR => {}
            Self::Write(_, bytes) => {
                let cut = rng.usize(..=bytes.len());
                match rng.u32(..3) {
                    0 => bytes.truncate(cut),
                    1 => bytes[..cut].fill(0),
                    _ => rng.fill(&mut bytes[cut..]),
                }
            }
            Self::Truncate(_) => {}
        }
    }
}

impl Move {
    fn apply(&self, names: &mut BTreeMap<Place, Inode>) {
        if self.to.as_ref().is_none_or(|to| !names.contains_key(to)) {
            names.retain(|place, inode| (Some(place), *inode) != (self.from.as_ref(), self.inode));
            names.extend(self.to.clone().map(|to| (to, self.inode)));
        }
    }
}

impl Disk {
    /// Carries out an action, or says why it has failed.
    pub fn perform(&mut self, action: &Action, disk_fault: DiskFault) -> Result<(), String> {
        self.changes += 1;
        match action {
            Action::MakeFolder(path) if self.find(path).is_ok() => {}
            Action::MakeFolder(_) if disk_fault == DiskFault::Full => return Err(FULL.into()),
            Action::MakeFolder(path) => _ = self.create(path)?,
            Action::Write { path, offset, bytes } => {
                if *offset == 0 && self.find(path).is_err() {
                    let inode = self.create(path)?;
                    self.files.insert(inode, File::default());
                }
                let (offset, length) = (*offset as usize, self.file(path)?.cached.len());
                let is_refused = disk_fault == DiskFault::Full && offset + bytes.len() > length;
                let taken = if is_refused { bytes.len() / 2 } else { bytes.len() };
                self.edit(path, Edit::Write(offset, bytes[..taken].into()))?;
                return if is_refused { Err(FULL.into()) } else { Ok(()) };
            }
            Action::Truncate(path, length) => self.edit(path, Edit::Truncate(*length as usize))?,
            Action::Rename { to, .. } if self.find(to).is_ok() => {}
            Action::Rename { from, to } => {
                let (inode, from, to) = (self.find(from)?, self.place(from)?, self.place(to)?);
                self.rename(Move { inode, from: Some(from), to: Some(to) });
            }
            Action::Remove(path) => {
                if let Ok(inode) = self.find(path) {
                    self.rename(Move { inode, from: Some(self.place(path)?), to: None });
                }
            }
            Action::Sync(paths) => {
                for path in paths {
                    let inode = self.find(path)?;
                    if disk_fault == DiskFault::Failing {
                        self.files.entry(inode).and_modify(|file| file.unsynced.clear());
                        return Err("Input/output error".into());
                    }
                    self.sync(inode);
                }
            }
        }
        Ok(())
    }

    /// Keeps what was synced, and some of the rest.
    pub fn lose_power(&mut self, rng: &mut Rng) {
        let survival = [0.0, 0.5, 0.5, 1.0][rng.usize(..4)];
        for change in self.unsynced_names.drain(..).filter(|_| rng.f64() < survival) {
            change.apply(&mut self.synced_names);
        }
        self.names.clone_from(&self.synced_names);
        for file in self.files.values_mut() {
            for mut edit in file.unsynced.drain(..) {
                if rng.bool() {
                    edit.tear(rng);
                }
                (rng.f64() < survival).then(|| edit.apply(&mut file.synced));
            }
            file.cached.clone_from(&file.synced);
        }
    }

    /// Lets all reach the disk, and then flips a bit of a stored file, cuts it short or deletes it.
    pub fn corrupt(&mut self, rng: &mut Rng) {
        (0..=self.last_inode).for_each(|inode| self.sync(inode));
        let names = self.list(Path::new("current")).unwrap();
        let Some(path) = rng.choice(names).map(|it| Path::new("current").join(it)) else { return };
        let length = self.file(&path).unwrap().cached.len();
        let place = rng.usize(..length.max(1));
        let action = match rng.u32(..4) {
            0 => Action::Remove(path),
            1 => Action::Truncate(path, place as u64),
            _ => {
                let byte =
                    self.file(&path).unwrap().cached.get(place).unwrap_or(&0) ^ (1 << rng.u32(..8));
                Action::Write { path, offset: place as u64, bytes: vec![byte].into() }
            }
        };
        self.perform(&action, DiskFault::None).unwrap();
        (0..=self.last_inode).for_each(|inode| self.sync(inode));
    }

    /// The contents of a file.
    pub fn read(&self, path: &Path) -> Result<&[u8], String> {
        Ok(&self.file(path)?.cached)
    }

    fn sync(&mut self, inode: Inode) {
        if let Some(file) = self.files.get_mut(&inode) {
            return file.unsynced.drain(..).for_each(|edit| edit.apply(&mut file.synced));
        }
        let is_in = |place: &Option<Place>| place.as_ref().is_some_and(|it| it.0 == inode);
        self.unsynced_names.retain(|change| {
            let is_synced = is_in(&change.from) || is_in(&change.to);
            is_synced.then(|| change.apply(&mut self.synced_names)).is_none()
        });
    }

    fn edit(&mut self, path: &Path, edit: Edit) -> Result<(), String> {
        let inode = self.find(path)?;
        let file = self.files.get_mut(&inode).ok_or("Is a directory")?;
        edit.apply(&mut file.cached);
        file.unsynced.push(edit);
        Ok(())
    }

    fn create(&mut self, path: &Path) -> Result<Inode, String> {
        self.last_inode += 1;
        self.rename(Move { inode: self.last_inode, from: None, to: Some(self.place(path)?) });
        Ok(self.last_inode)
    }

    fn rename(&mut self, change: Move) {
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }

    fn file(&self, path: &Path) -> Result<&File, String> {
        self.files.get(&self.find(path)?).ok_or_else(|| "Is a directory".into())
    }

    fn find(&self, path: &Path) -> Result<Inode, String> {
        match path == Path::new("..") {
            true => Ok(PARENT),
            false => self.names.get(&self.place(path)?).copied().ok_or_else(|| ABSENT.into()),
        }
    }

    fn place(&self, path: &Path) -> Result<Place, String> {
        let mut place = (PARENT, OWN_NAME.into());
        for part in path.components().filter(|it| *it != Component::CurDir) {
            place =
                (*self.names.get(&place).ok_or(ABSENT)?, part.as_os_str().to_str().unwrap().into());
        }
        Ok(place)
    }
}

const FULL: &str = "No space left on device";
const ABSENT: &str = "No such file or directory";

impl Files for Disk {
    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let folder = self.find(folder).ok();
        Ok(self.names.keys().filter(|it| Some(it.0) == folder).map(|it| it.1.clone()).collect())
    }

    fn open(&self, path: &Path) -> io::Result<impl Read> {
        self.read(path).map_err(|cause| io::Error::new(io::ErrorKind::NotFound, cause))
    }

    fn read_uncached(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.open(path)?;
        let file = self.file(path).unwrap();
        let mut bytes = file.synced.clone();
        file.unsynced.iter().for_each(|edit| edit.apply(&mut bytes));
        Ok(bytes)
    }
}

//! Reading what a replica has stored. This changes no file.

use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use super::image::{Head, ImageReader};
use super::log_file::{Entry, LogFile};
use super::{damaged, log_path, snapshot_path, Action, Files, ASIDE, CURRENT, INCOMING};
use crate::replication::record::{Lineage, Record};

const EIO: i32 = 5;
const READ_BYTES: usize = 256 << 10;

/// What a replica's folder holds.
pub struct Found {
    pub(in crate::replication) contents: Contents,
    /// Those that the files in `current` are named by.
    pub(super) generations: Vec<u64>,
    pub(super) has_current: bool,
    /// The number of the last folder that was moved aside.
    pub(super) last_aside: u64,
}

pub enum Contents {
    Nothing,
    /// There was a state, and this is why it cannot be trusted.
    Damaged(String),
    Intact(Box<Intact>),
}

pub struct Intact {
    pub head: Head,
    pub snapshot: PathBuf,
    pub records: Vec<Record>,
    pub(super) snapshot_bytes: u64,
    pub(super) logged_bytes: u64,
    pub(super) last_log: LogFile,
    pub(super) repair: Vec<Action>,
}

impl Found {
    /// Whether it has never had a state, or that was deleted on request.
    pub fn is_blank(&self) -> bool {
        matches!(self.contents, Contents::Nothing)
    }
}

impl Intact {
    /// That of its last record.
    pub fn lineage(&self) -> Lineage {
        let forks = self.records.iter().rev().find_map(|record| match record {
            Record::Fork { lineage, .. } => Some(lineage),
            _ => None,
        });
        forks.unwrap_or(&self.head.metadata.lineage).clone()
    }
}

/// Reads a replica's folder. Damage is a finding, and no error.
pub fn load(files: &impl Files) -> io::Result<Found> {
    let names = files.list(Path::new("."))?;
    let asides = names.iter().filter_map(|name| name.strip_prefix(ASIDE)?.parse().ok());
    let last_aside = asides.max().unwrap_or(0);
    let stored = files.list(Path::new(CURRENT))?;
    let numbered = |suffix| {
        stored.iter().filter_map(move |name| name.strip_suffix(suffix)?.parse::<u64>().ok())
    };
    let has = |wanted| names.iter().any(|name| name == wanted);
    let contents = match numbered(".snapshot").max().map(|newest| read(files, newest)) {
        Some(Ok(intact)) => Contents::Intact(Box::new(intact)),
        Some(Err(error)) if is_damage(&error) => Contents::Damaged(error.to_string()),
        Some(Err(error)) => return Err(error),
        None if has(CURRENT) => Contents::Damaged(format!("{CURRENT} has no snapshot")),
        None if has(INCOMING) && last_aside > 0 => {
            Contents::Damaged("its data was moved aside, and not yet replaced".into())
        }
        None => Contents::Nothing,
    };
    let generations = numbered(".snapshot").chain(numbered(".log")).collect();
    Ok(Found { contents, generations, has_current: has(CURRENT), last_aside })
}

fn read(files: &impl Files, generation: u64) -> io::Result<Intact> {
    let snapshot = snapshot_path(CURRENT, generation);
    let (head, snapshot_bytes) = naming(&snapshot, || {
        let mut file = BufReader::with_capacity(READ_BYTES, files.open(&snapshot)?);
        let mut image = ImageReader::new();
        let length = io::copy(&mut file, &mut image)?;
        Ok((image.finish()?, length))
    })?;
    let (mut generation, mut records, mut logged_bytes) = (generation, Vec::new(), 0);
    // A process that was killed may have left names that are not yet on the disk.
    let mut repair = vec![Action::Sync([CURRENT, ".", ".."].map(PathBuf::from).into())];
    loop {
        let path = log_path(CURRENT, generation);
        let parsed = naming(&path, || LogFile::parse(generation, &files.read_uncached(&path)?))?;
        logged_bytes += parsed.file.length;
        repair.extend(parsed.repair);
        for entry in parsed.entries {
            match entry {
                Entry::Record(record) => records.push(record),
                Entry::Next(next) if next > generation => generation = next,
                Entry::Next(_) => return naming(&path, || Err(damaged("it leads backwards"))),
            }
        }
        if generation == parsed.file.generation {
            let last_log = parsed.file;
            return Ok(Intact {
                head,
                snapshot,
                records,
                snapshot_bytes,
                logged_bytes,
                last_log,
                repair,
            });
        }
    }
}

/// Puts a file's name into the error of reading it.
fn naming<T>(path: &Path, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    read().map_err(|error| {
        let is_unreadable = error.raw_os_error() == Some(EIO);
        let kind = if is_unreadable { io::ErrorKind::InvalidData } else { error.kind() };
        io::Error::new(kind, format!("{}: {error}", path.display()))
    })
}

fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound)
}

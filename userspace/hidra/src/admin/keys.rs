//! The key file, which is the same on all nodes and readable only by its owner.
//!
//! It is text: the line `hidra-keys 1`, and then one or two keys, oldest first, each a line of 64
//! hexadecimal digits. Blank lines and what follows a `#` are skipped.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{fchown, MetadataExt};
use std::path::Path;
use std::str::FromStr;

use hidra_uapi::{Key, SetKeys, KEY_BYTES, MAX_KEYS};
use nix::errno::Errno;
use tempfile::NamedTempFile;
use zerocopy::{FromZeros, IntoBytes};
use zeroize::{Zeroize, Zeroizing};

pub use crate::KeyError;
use crate::{Error, Node};

const MAGIC: &str = "hidra-keys";
const FILE_VERSION: &str = "1";
const COMMENT: &str = "# Secret, and the same on every node. The oldest key comes first.";
const KEY_DIGITS: usize = 2 * KEY_BYTES;
const MAX_FILE_BYTES: usize = 16 << 10;

/// One key, or one and its successor. Nothing shows them, and dropping them wipes them.
pub struct Keys {
    /// Boxed, so that moving the keys leaves no copy behind.
    slots: Box<[Key; MAX_KEYS]>,
    count: usize,
}

impl Keys {
    fn none() -> Self {
        Self { slots: Box::new(FromZeros::new_zeroed()), count: 0 }
    }

    /// One new random key.
    pub fn generate() -> Result<Self, KeyError> {
        let mut keys = Self::none();
        keys.rotate().map(|()| keys)
    }

    /// Reads a key file, unless others have access to it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, KeyError> {
        let unreadable = |error: io::Error| match error.kind() {
            ErrorKind::NotFound => KeyError::Missing,
            _ => KeyError::Unreadable(error),
        };
        // Asked first, because opening a FIFO would wait.
        let metadata = fs::metadata(&path).map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(KeyError::NotRegular);
        } else if metadata.mode() & 0o077 != 0 {
            return Err(KeyError::Exposed(metadata.mode() & 0o7777));
        }
        // With room to spare the buffer never grows, which would leave a copy behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_FILE_BYTES));
        let mut file = File::open(path).map_err(unreadable)?.take(MAX_FILE_BYTES as u64 + 1);
        if file.read_to_end(&mut bytes).map_err(unreadable)? > MAX_FILE_BYTES {
            return Err(KeyError::TooLarge);
        }
        std::str::from_utf8(&bytes).or(Err(KeyError::NotUtf8))?.parse()
    }

    /// How many there are: one or two.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Their public names, as in [`Status::key_ids`](crate::Status::key_ids).
    pub fn ids(&self) -> Vec<u32> {
        let ring = hidra_core::wire::Keyring::new(self.to_abi()).unwrap_or_default();
        ring.ids().map(|id| id.0).collect()
    }

    /// Adds a new random key after the present one.
    pub fn rotate(&mut self) -> Result<(), KeyError> {
        let slot = self.slots.get_mut(self.count).ok_or(KeyError::Rotating)?;
        getrandom::fill(&mut slot.bytes).map_err(|error| KeyError::NoRandomness(error.into()))?;
        self.count += 1;
        Ok(())
    }

    /// Drops the older of two keys.
    pub fn retire(&mut self) -> Result<(), KeyError> {
        if self.count < MAX_KEYS {
            return Err(KeyError::LastKey);
        }
        let [older, newer] = &mut *self.slots;
        older.bytes.copy_from_slice(&newer.bytes);
        newer.bytes.zeroize();
        self.count -= 1;
        Ok(())
    }

    /// Writes a new key file, whole or not at all. It never replaces one.
    pub fn create(&self, path: impl AsRef<Path>) -> Result<(), KeyError> {
        let path = std::path::absolute(path).map_err(KeyError::Unwritable)?;
        let draft = self.draft_beside(&path).map_err(KeyError::Unwritable)?;
        draft.persist_noclobber(&path).map_err(|refusal| match refusal.error.kind() {
            ErrorKind::AlreadyExists => KeyError::Exists,
            _ => KeyError::Unwritable(refusal.error),
        })?;
        sync_folder_of(&path).map_err(KeyError::Unwritable)
    }

    /// Replaces a key file, whole or not at all. Its owner, and a symbolic link to it, stay.
    pub fn replace(&self, path: impl AsRef<Path>) -> Result<(), KeyError> {
        let replace = || {
            let path = fs::canonicalize(path)?;
            let draft = self.draft_beside(&path)?;
            fchown(&draft, Some(fs::metadata(&path)?.uid()), None)?;
            draft.persist(&path)?;
            sync_folder_of(&path)
        };
        replace().map_err(KeyError::Unwritable)
    }

    /// A temporary file has mode 0600 from the start.
    fn draft_beside(&self, path: &Path) -> io::Result<NamedTempFile> {
        let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
        fs::create_dir_all(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        writeln!(draft, "{COMMENT}\n{MAGIC} {FILE_VERSION}")?;
        let mut line = Zeroizing::new([b'\n'; KEY_DIGITS + 1]);
        for key in self.to_abi() {
            hex::encode_to_slice(key.as_bytes(), &mut line[..KEY_DIGITS]).expect("they fit");
            draft.write_all(&*line)?;
        }
        draft.as_file().sync_all().map(|()| draft)
    }

    fn push_digits(&mut self, digits: &str) -> Result<(), String> {
        let (earlier, free) = self.slots.split_at_mut(self.count);
        if let Some(index) = digits.chars().position(|it| !it.is_ascii_hexdigit()) {
            let place = index + 1;
            return Err(format!(
                "character {place} of the key is not a hexadecimal digit; copy the file again"
            ));
        }
        let slot = free.first_mut().ok_or("a third key; keep at most two, the older first")?;
        hex::decode_to_slice(digits, &mut slot.bytes).map_err(|_| {
            format!("a key has {KEY_DIGITS} digits, not {}; copy the file again", digits.len())
        })?;
        if earlier.iter().any(|key| key.bytes == slot.bytes) {
            return Err("the same key again; remove this line".into());
        }
        self.count += 1;
        Ok(())
    }

    pub(crate) fn to_abi(&self) -> &[Key] {
        &self.slots[..self.count]
    }
}

pub(crate) fn set(node: &Node, keys: &Keys) -> crate::Result<()> {
    let mut request = SetKeys::new_zeroed();
    node.handle.set_keys(&mut request, keys.to_abi()).map_err(|errno| match errno {
        Errno::ENETDOWN => Error::NodeDown,
        // `Keys` rules out the other causes.
        Errno::EINVAL => Error::NoKeys,
        Errno::EBUSY => Error::KeysCutOff(request.node),
        _ => Error::general("set the keys", errno),
    })
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().ok_or(ErrorKind::IsADirectory)?)?.sync_all()
}

fn check_heading(line: &str) -> Result<(), String> {
    match Vec::from_iter(line.split_whitespace())[..] {
        [magic, version] if magic.eq_ignore_ascii_case(MAGIC) => match version {
            FILE_VERSION => Ok(()),
            _ => Err(format!("this release reads only version {FILE_VERSION}; upgrade this node")),
        },
        _ => Err(format!("a key file begins with `{MAGIC} {FILE_VERSION}`; copy another node's, or make one with `hidractl keygen`")),
    }
}

impl FromStr for Keys {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        // A lone carriage return ends a comment too.
        let pieces = lines.flat_map(|(text, line)| text.split('\r').map(move |it| (it, line)));
        let said = pieces.map(|(text, line)| (text.split('#').next().unwrap_or("").trim(), line));
        let mut keys = Self::none();
        for (index, (text, line)) in said.filter(|(text, _)| !text.is_empty()).enumerate() {
            let outcome = if index == 0 { check_heading(text) } else { keys.push_digits(text) };
            outcome.map_err(|message| KeyError::Invalid { line, message })?;
        }
        (keys.count > 0).then_some(keys).ok_or(KeyError::Empty)
    }
}

impl PartialEq for Keys {
    fn eq(&self, other: &Self) -> bool {
        self.to_abi().as_bytes() == other.to_abi().as_bytes()
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").field("count", &self.count).finish_non_exhaustive()
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        self.slots.as_mut_bytes().zeroize();
    }
}

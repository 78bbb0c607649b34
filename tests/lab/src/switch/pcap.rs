//! Frames in the pcap format that tcpdump and Wireshark read.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::error::cannot;

const FILE_HEADER_BYTES: usize = 24;
const MAGIC: u32 = 0xa1b2_c3d4;
const VERSION_2_4: u32 = (4 << 16) | 2;
const SNAPSHOT_BYTES: u32 = 262_144;
const LINK_ETHERNET: u32 = 1;

/// Unbuffered, so that the file can be read while it grows. Stops at its first error.
pub(super) struct Capture(io::Result<File>);

impl Capture {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create(path)?;
        let header = [MAGIC, VERSION_2_4, 0, 0, SNAPSHOT_BYTES, LINK_ETHERNET];
        file.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        Ok(Self(Ok(file)))
    }

    pub fn record(&mut self, frame: &[u8]) {
        let Ok(file) = &mut self.0 else { return };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let length = frame.len() as u32;
        let header =
            [now.as_secs() as u32, now.subsec_micros(), length, length].map(u32::to_le_bytes);
        if let Err(error) = file.write_all(&[header.as_flattened(), frame].concat()) {
            self.0 = Err(error);
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.map(drop)
    }
}

/// The whole frames of a file that [`Switch::capture`](super::Switch::capture) wrote.
pub fn read_capture(path: impl AsRef<Path>) -> crate::Result<Vec<Vec<u8>>> {
    let path = path.as_ref();
    let bytes = fs::read(path).map_err(cannot(format!("read {}", path.display())))?;
    let (mut rest, mut frames) = (bytes.get(FILE_HEADER_BYTES..).unwrap_or_default(), Vec::new());
    while let Some((frame, after)) = split_record(rest) {
        frames.push(frame.to_vec());
        rest = after;
    }
    Ok(frames)
}

fn split_record(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (header, rest) = bytes.split_first_chunk::<16>()?;
    rest.split_at_checked(u32::from_le_bytes(*header.last_chunk()?) as usize)
}

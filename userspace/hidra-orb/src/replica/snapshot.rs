//! Snapshot files: a magic number, a version, a header and the state in postcard, and the XXH64 of
//! all that. The version and the checksum are little-endian.

use std::hash::Hasher;

use hidra_orb_core::replication::storage::Chunk;
use hidra_orb_core::replication::{Lineage, Program, Settings};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::machine::{encode, Capture, Chunks, Machine};

/// What every snapshot file starts with.
pub const MAGIC: &[u8; 8] = b"HIDRASNP";
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Header {
    interface: String,
    format: u32,
}

/// What follows the header, from version 2 on.
pub type Provenance = (Settings, Lineage);

pub fn write(
    program: &Program,
    provenance: &Provenance,
    capture: Capture,
    mut take: impl FnMut(Chunk) -> bool,
) -> Result<(), String> {
    let header = Header { interface: program.interface.id.into(), format: program.format };
    let start = encode(&(header, provenance), [&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    let mut hasher = XxHash64::with_seed(0);
    Chunks::stream(start, capture, &mut |mut chunk| {
        hasher.write(&chunk.bytes);
        if chunk.is_last {
            chunk.bytes = [&chunk.bytes[..], &hasher.finish().to_le_bytes()].concat().into();
        }
        take(chunk)
    })
}

pub fn read(
    program: &Program,
    machine: &dyn Machine,
    file: &[u8],
) -> Result<Option<Provenance>, String> {
    const DAMAGED: &str = "the snapshot is damaged or cut short; use another copy";
    let rest =
        file.strip_prefix(MAGIC).ok_or("the file is no snapshot; `hidractl save` makes one")?;
    let (version, rest) = rest.split_first_chunk().ok_or(DAMAGED)?;
    let version = u32::from_le_bytes(*version);
    if version > VERSION {
        return Err("the snapshot is of a later release; upgrade this program".into());
    }
    let (body, checksum) = rest.split_last_chunk().ok_or(DAMAGED)?;
    if u64::from_le_bytes(*checksum) != XxHash64::oneshot(0, &file[..file.len() - checksum.len()]) {
        return Err(DAMAGED.into());
    }
    let (saved, rest) = postcard::take_from_bytes::<Header>(body).map_err(|_| DAMAGED)?;
    let (provenance, state) = match version {
        1 => (None, rest),
        _ => postcard::take_from_bytes(rest)
            .map(|(it, state)| (Some(it), state))
            .map_err(|_| DAMAGED)?,
    };
    program
        .check(&saved.interface, saved.format)
        .map_err(|it| format!("the snapshot is of {it}"))?;
    machine.restore(saved.format, state)?;
    machine.after_restore();
    Ok(provenance)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica::whole::Whole;
    use crate::servant::{Request, Response, Servant};
    use crate::{Object, Skeleton};

    impl Skeleton<u32> for Object {
        fn dispatch(_: &Servant<u32>, request: &Request) -> Response {
            request.refuse()
        }
    }

    const VERSION_1: &[u8] =
        b"HIDRASNP\x01\0\0\0\x1cIDL:omg.org/CORBA/Object:1.0\0\x07\xc7\xec\xb3\xf6\x79\xda\xfd\x74";
    const VERSION_2: &[u8] = b"HIDRASNP\x02\0\0\0\x1cIDL:omg.org/CORBA/Object:1.0\0\
        \x01\x02\x01\0\x05\x01\x04\x07\x8b\xb9\x8c\xcf\x98\x2c\x30\xe0";
    const PROGRAM: Program = Program {
        interface: &crate::Interface::OBJECT,
        format: 0,
        oldest_format: 0,
        trusts_lease: false,
        is_nonblocking: false,
        checkpoint_bytes: 0,
    };

    fn provenance() -> Provenance {
        let settings =
            Settings { min_replicas: Some(2), style: crate::Style::Active, is_volatile: false };
        (settings, Lineage { id: 5, supersedes: vec![4] })
    }

    fn saved(machine: &dyn Machine) -> Vec<u8> {
        let mut file = Vec::new();
        let take = |chunk: Chunk| {
            file.extend(chunk.bytes);
            true
        };
        write(&PROGRAM, &provenance(), machine.capture().unwrap(), take).unwrap();
        file
    }

    #[test]
    fn both_versions_are_read_and_the_second_is_written_byte_for_byte() {
        assert_eq!(saved(&Whole::new::<Object>(Some(7))), VERSION_2);
        for (file, expected) in [(VERSION_1, None), (VERSION_2, Some(provenance()))] {
            let blank = Whole::<u32>::new::<Object>(None);
            assert_eq!(read(&PROGRAM, &blank, file), Ok(expected));
            assert_eq!(saved(&blank), VERSION_2);
        }
    }

    #[test]
    fn a_file_that_is_changed_or_cut_short_anywhere_is_refused() {
        let blank = Whole::<u32>::new::<Object>(None);
        for file in [VERSION_1, VERSION_2] {
            for place in 0..file.len() {
                let mut changed = file.to_vec();
                changed[place] ^= 4;
                assert!(read(&PROGRAM, &blank, &changed).is_err());
                assert!(read(&PROGRAM, &blank, &file[..place]).is_err());
            }
        }
        assert!(blank.capture().is_err());
    }
}

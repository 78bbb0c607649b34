//! Snapshot files: a magic number, a version, a header and the state in postcard, and the XXH64 of
//! all that. The version and the checksum are little-endian.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::machine::{encode, Capture, Machine};

const MAGIC: &[u8; 8] = b"HIDRASNP";
const VERSION: u32 = 1;

#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct Header {
    interface: String,
    format: u32,
}

impl Header {
    fn of(machine: &dyn Machine) -> Self {
        let (interface, format) = machine.kind();
        Self { interface: interface.id.into(), format }
    }
}

pub fn digest(bytes: &[u8]) -> u64 {
    XxHash64::oneshot(0, bytes)
}

pub fn write(machine: &dyn Machine, capture: Capture) -> Result<Vec<u8>, String> {
    let start = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    let mut file = capture(encode(&Header::of(machine), start)?)?;
    file.extend(digest(&file).to_le_bytes());
    Ok(file)
}

pub fn read(machine: &dyn Machine, file: &[u8]) -> Result<(), String> {
    const DAMAGED: &str = "the snapshot is damaged or cut short; use another copy";
    let rest =
        file.strip_prefix(MAGIC).ok_or("the file is no snapshot; `hidractl save` makes one")?;
    let (version, rest) = rest.split_first_chunk().ok_or(DAMAGED)?;
    if u32::from_le_bytes(*version) != VERSION {
        return Err("the snapshot is of a later release; upgrade this program".into());
    }
    let (body, checksum) = rest.split_last_chunk().ok_or(DAMAGED)?;
    if u64::from_le_bytes(*checksum) != digest(&file[..file.len() - checksum.len()]) {
        return Err(DAMAGED.into());
    }
    let (saved, state) = postcard::take_from_bytes::<Header>(body).map_err(|_| DAMAGED)?;
    let own = Header::of(machine);
    if saved != own {
        return Err(format!(
            "the snapshot is of {} in format {}, and this program has {} in format {}",
            saved.interface, saved.format, own.interface, own.format
        ));
    }
    machine.restore(state)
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

    const FILE: &[u8] =
        b"HIDRASNP\x01\0\0\0\x1cIDL:omg.org/CORBA/Object:1.0\0\x07\xc7\xec\xb3\xf6\x79\xda\xfd\x74";

    fn saved(machine: &dyn Machine) -> Vec<u8> {
        write(machine, machine.capture().unwrap()).unwrap()
    }

    #[test]
    fn version_1_is_written_and_read_byte_for_byte() {
        assert_eq!(saved(&Whole::new::<Object>(Some(7))), FILE);
        let blank = Whole::<u32>::new::<Object>(None);
        read(&blank, FILE).unwrap();
        assert_eq!(saved(&blank), FILE);
    }

    #[test]
    fn a_file_that_is_changed_or_cut_short_anywhere_is_refused() {
        let blank = Whole::<u32>::new::<Object>(None);
        for place in 0..FILE.len() {
            let mut changed = FILE.to_vec();
            changed[place] ^= 4;
            assert!(read(&blank, &changed).is_err() && read(&blank, &FILE[..place]).is_err());
        }
        assert!(blank.capture().is_err());
    }
}

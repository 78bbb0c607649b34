//! What stands around a body, with and without keys. Only what was sealed may open.

use hidra_core::host::crc32c;
use hidra_core::node::{Identity, NodeId};
use hidra_core::uapi::MAX_MTU;
use hidra_core::wire::{
    Encoding, FrameCodec, Keyring, Plane, SessionParams, HEADER_BYTES, TAG_BYTES, VERSIONS,
};

use crate::input::Input;
use crate::setup::keys;
use crate::Outcomes;

pub fn run(input: &[u8]) -> Outcomes {
    // libFuzzer copies what it sees compared into later inputs, and a whole sealed frame would rightly open.
    let cluster = crc32c(0, input);
    let mut input = Input(input);
    let rings: [&[u8]; 4] = [&[], &[1], &[2], &[1, 2]];
    let mut end = |number| {
        let me = Identity { id: NodeId::new(number).unwrap(), incarnation: 1 };
        let keys = Keyring::new(&keys(input.pick(&rings))).unwrap();
        let (plane, session) = (input.pick(&[Plane::Control, Plane::Data]), [input.byte(); 12]);
        let session_params = SessionParams { cluster, me, session, versions: VERSIONS, keys };
        (plane, FrameCodec::new(plane, session_params).unwrap())
    };
    let ((sent_on, mut sender), (taken_on, mut receiver)) = (end(1), end(2));
    let key = sender.session_params().keys.ids().last().unwrap_or_default();
    let to = NodeId::new(input.pick(&[0, 2, 3]));

    let body = vec![
        input.byte();
        input.pick(&[0, 1, 20, 100, MAX_MTU as usize - HEADER_BYTES - TAG_BYTES])
    ];
    let mut sealed = vec![0; MAX_MTU as usize];
    let encoding = Encoding { version: VERSIONS.newest, key };
    let length = sender.seal(to, encoding, &mut sealed, |writer| writer.bytes(&body));
    sealed.truncate(length.expect("the body fits"));

    let mut frame = sealed.clone();
    input.distort(&mut frame[..]);
    if input.flag() {
        resum(&mut frame);
    }
    frame.truncate(frame.len().saturating_sub(input.pick(&[0, 0, 0, 1, 17, 40, 9000])));
    frame.extend(input.0);

    let has_keys = !receiver.session_params().keys.is_empty();
    let is_intact = frame.starts_with(&sealed);
    let is_welcome = to != NodeId::new(3)
        && receiver.session_params().keys.admits(key)
        && (sent_on == taken_on || !has_keys);
    let opened = receiver.open(&mut frame);
    match &opened {
        Ok(opened) if is_intact => assert!(is_welcome && opened.body.0 == body),
        // Anyone can make a checksum.
        Ok(_) => assert!(!has_keys, "a changed frame opened"),
        Err(rejection) => assert!(!(is_intact && is_welcome), "an intact frame is {rejection:?}"),
    }
    Outcomes::of(opened.is_ok())
}

/// An intact frame between two ends with the same keys, for each set of them.
pub fn seeds() -> Vec<Vec<u8>> {
    (0..4).map(|ring| [&[ring, 0, 1, ring, 0, 2, 1, 0xaa, 2][..], &[0; 16]].concat()).collect()
}

/// Ends a frame, at the length that it claims, as one without a key would end.
fn resum(frame: &mut [u8]) -> Option<()> {
    let length = u16::from_be_bytes([frame[1], frame[2]]);
    let (covered, tag) = frame.get_mut(..length.into())?.split_last_chunk_mut::<TAG_BYTES>()?;
    tag.fill(0);
    tag[..4].copy_from_slice(&crc32c(0, covered).to_be_bytes());
    Some(())
}

//! What stands around a frame's body. The samples were made by another AES-GCM and HMAC.

use std::collections::HashSet;

use hidra_core::node::{Identity, NodeId};
use hidra_core::uapi::Key;
use hidra_core::wire::{
    Encoding, FrameCodec, Keyring, Plane, Rejection, SessionParams, HEADER_BYTES, VERSIONS,
};

const SEALED: &str = "010039aabbccdd23cb83db0100000007025151515151515151515151510000000000000001\
    f362f9743ba14fb26c231780112b1fdfb4e11e90";
const CLEAR: &str = "010039aabbccdd000000000100000007025151515151515151515151510000000000000001\
    626f647967216345000000000000000000000000";

fn session_params(id: u32, keys: &[u8]) -> SessionParams {
    let keys = Vec::from_iter(keys.iter().map(|&byte| Key { bytes: [byte; 32] }));
    SessionParams {
        cluster: 0xaabbccdd,
        me: Identity { id: NodeId::new(id).unwrap(), incarnation: 7 },
        session: [0x50 + id as u8; 12],
        versions: VERSIONS,
        keys: Keyring::new(&keys).unwrap(),
    }
}

fn seal(codec: &mut FrameCodec, to: u32) -> Vec<u8> {
    let encoding = Encoding { version: 1, key: codec.session_params().keys.slots()[0] };
    let mut frame = [0; 60];
    let length = codec.seal(NodeId::new(to), encoding, &mut frame, |it| it.bytes(b"body"));
    frame[..length.unwrap()].to_vec()
}

fn sample(keys: &[u8]) -> Vec<u8> {
    seal(&mut FrameCodec::new(Plane::Control, session_params(1, keys)).unwrap(), 2)
}

fn open(plane: Plane, receiver: SessionParams, frame: &[u8]) -> Result<Vec<u8>, Rejection> {
    // Ethernet's padding is no part of a frame.
    let mut padded = [frame, &[0; 3]].concat();
    FrameCodec::new(plane, receiver).unwrap().open(&mut padded).map(|frame| frame.body.0.to_vec())
}

#[test]
fn frames_are_these_bytes_and_no_bit_of_them_can_change() {
    for (keys, expected) in [(&[1][..], SEALED), (&[], CLEAR)] {
        let frame = sample(keys);
        assert_eq!(String::from_iter(frame.iter().map(|byte| format!("{byte:02x}"))), expected);
        assert_eq!(open(Plane::Control, session_params(2, keys), &frame).unwrap(), b"body");
        for bit in 0..frame.len() * 8 {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(open(Plane::Control, session_params(2, keys), &damaged).is_err(), "bit {bit}");
        }
    }
}

#[test]
fn each_refusal_names_its_cause() {
    let refusal = |receiver, keys| open(Plane::Control, receiver, &sample(keys)).unwrap_err();
    let elsewhere = SessionParams { cluster: 1, ..session_params(2, &[1]) };
    assert_eq!(refusal(elsewhere, &[1]), Rejection::OtherCluster);
    assert_eq!(refusal(session_params(3, &[1]), &[1]), Rejection::Misaddressed);
    assert_eq!(refusal(session_params(2, &[2]), &[1]), Rejection::OtherKey);
    assert_eq!(refusal(session_params(2, &[]), &[1]), Rejection::OtherKey);
    assert_eq!(refusal(session_params(2, &[1]), &[]), Rejection::OtherKey);
    assert_eq!(refusal(SessionParams::none(), &[]), Rejection::Version);
    assert_eq!(open(Plane::Data, session_params(2, &[1]), &sample(&[1])), Err(Rejection::Forged));
    assert!(open(Plane::Control, session_params(2, &[2, 1]), &sample(&[1])).is_ok());
}

/// Equal bodies would be equal ciphertexts if a key met a nonce twice.
#[test]
fn no_two_frames_share_a_keystream() {
    let mut ciphertexts = HashSet::new();
    let rerun = SessionParams { session: [9; 12], ..session_params(1, &[1]) };
    let other_node = SessionParams { session: [9; 12], ..session_params(2, &[1]) };
    for sender in [session_params(1, &[1]), rerun, other_node] {
        for plane in [Plane::Control, Plane::Data] {
            let mut codec = FrameCodec::new(plane, sender.clone()).unwrap();
            for to in [3, 4, 0, 3, 4, 0] {
                assert!(ciphertexts.insert(seal(&mut codec, to)[HEADER_BYTES..][..4].to_vec()));
                codec.renew(&sender);
            }
        }
    }
}

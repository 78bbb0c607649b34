//! The messages, byte for byte. Every later release must read these.

use hidra_orb_core::wire::{Expects, Invocation, Message};
use hidra_orb_core::{Ancestor, CallId, Error, ErrorKind, JobId, ObjectId, Payload, Peer};
use hidra_orb_core::{Selector, Target};

const PEER: Peer = Peer { node: 2, joined: 7, port: 65_536 };
const OBJECT: ObjectId = ObjectId(9);

fn samples() -> Vec<(Message, &'static [u8])> {
    let payload =
        Payload { references: vec![Target { owner: PEER, object: OBJECT }], bytes: vec![5] };
    let ancestors = vec![Ancestor { owner: PEER, job: JobId(3) }];
    let call = |selector, expects, arguments| {
        Message::Call(Invocation { object: OBJECT, selector, expects, arguments })
    };
    let expects = Expects::Reply { call: CallId(4), patience_us: 100, ancestors };
    let reply = |outcome| Message::Reply { call: CallId(4), outcome };
    vec![
        (Message::Hello, b"\x01\x00"),
        (Message::Ended { peer: PEER }, b"\x01\x01\x02\x07\x80\x80\x04"),
        (
            call(Selector::Fingerprint(6), expects, payload.clone()),
            b"\x01\x02\x09\x00\x06\x00\x04\x64\x01\x02\x07\x80\x80\x04\x03\x01\x02\x07\x80\x80\x04\x09\x01\x05",
        ),
        (
            call(Selector::Name("go".into()), Expects::Nothing, Payload::default()),
            b"\x01\x02\x09\x01\x02go\x01\x00\x00",
        ),
        (reply(Ok(payload)), b"\x01\x03\x04\x00\x01\x02\x07\x80\x80\x04\x09\x01\x05"),
        (reply(Err(Error::failed("no"))), b"\x01\x03\x04\x01\x06\x02\x02no"),
        (Message::Consumed { cost: 1 }, b"\x01\x04\x01"),
        (
            Message::Grant { message_id: 4, holder: PEER, objects: vec![OBJECT] },
            b"\x01\x05\x04\x02\x07\x80\x80\x04\x01\x09",
        ),
        (Message::Granted { message_id: 4 }, b"\x01\x06\x04"),
        (Message::Revoke { holder: PEER, object: OBJECT }, b"\x01\x07\x02\x07\x80\x80\x04\x09"),
        (
            Message::Release { grantor: PEER, object: OBJECT, copies: 2 },
            b"\x01\x08\x02\x07\x80\x80\x04\x09\x02",
        ),
        (Message::Recount { grantor: PEER }, b"\x01\x09\x02\x07\x80\x80\x04"),
        (
            Message::Counts { grantor: PEER, copies: vec![(OBJECT, 2)] },
            b"\x01\x0a\x02\x07\x80\x80\x04\x01\x09\x02",
        ),
    ]
}

#[test]
fn each_message_has_its_bytes() {
    for (message, bytes) in samples() {
        assert_eq!(message.encode(), bytes, "{message:?}");
        assert_eq!(Message::decode(bytes), Some(message));
    }
}

#[test]
fn what_is_cut_short_or_of_another_version_is_not_read() {
    for (_, bytes) in samples() {
        assert!((0..bytes.len()).all(|length| Message::decode(&bytes[..length]).is_none()));
        assert_eq!(Message::decode(&[&[2], &bytes[1..]].concat()), None);
    }
}

#[test]
fn an_error_of_a_later_release_keeps_its_words() {
    let outcome = Err(Error::refused(ErrorKind::Other, "no"));
    let later = Message::decode(b"\x01\x03\x04\x01\x70\x00\x02no");
    assert_eq!(later, Some(Message::Reply { call: CallId(4), outcome }));
}

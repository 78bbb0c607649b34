//! The rest of invariant 16: no key seals two frames with one nonce.

use std::collections::BTreeMap;

use hidra_core::host::{hmac_sha256, Aead};
use hidra_core::node::NodeId;
use hidra_core::wire::{Header, Reader, Session, HEADER_BYTES};

use crate::network::Kind;
use crate::Id;

#[derive(Default)]
pub struct Nonces {
    /// The last counter, by all else that decides key and nonce: the sender, its session, the key's
    /// id, the plane and the recipient.
    counters: BTreeMap<(u32, Session, u32, [u8; 2]), u64>,
    /// The machines whose memory may go back to how it is now, or has done so.
    forbidden: BTreeMap<Id, bool>,
}

impl Nonces {
    pub fn forbid(&mut self, machine: Id, is_forbidden: bool) {
        self.forbidden.insert(machine, is_forbidden);
    }

    pub fn sealed(&mut self, machine: Id, kind: Kind, frame: &[u8]) {
        let is_forbidden = self.forbidden.get(&machine) == Some(&true);
        assert!(
            !is_forbidden,
            "invariant 16: {machine} sends {kind:?} with a counter that goes back"
        );
        let header: Header = Reader(frame).get().unwrap();
        let prefix = [1 + u8::from(kind == Kind::Data), NodeId::number_or_zero(header.to) as u8];
        let series = (header.sender.id.get(), header.session, header.key.0, prefix);
        match self.counters.insert(series, header.counter) {
            Some(last) => assert!(last < header.counter, "invariant 16: {header:?} after {last}"),
            None => assert!(is_true(&header, prefix, frame), "invariant 16: {header:?} misleads"),
        }
    }
}

/// Whether the frame was really sealed with the key and the nonce that its header implies.
fn is_true(header: &Header, prefix: [u8; 2], frame: &[u8]) -> bool {
    let nonce = [&prefix[..], &[0; 2], &header.counter.to_be_bytes()].concat().try_into().unwrap();
    let (sender, mut cipher) = (header.sender.id.get().to_be_bytes(), Aead::boxed().unwrap());
    (1..=u8::MAX).any(|key| {
        cipher.set_key(&hmac_sha256(&[key; 32], &[b"hidra frames", &sender, &header.session]));
        cipher.open(&nonce, HEADER_BYTES, &mut frame.to_vec())
    })
}

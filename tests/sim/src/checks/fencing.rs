//! The rest of invariant 7: a process is fenced before anyone hears that it is gone. For one whose
//! node is lost, `leases` checks that.

use std::collections::BTreeMap;

use hidra_core::uapi;

use crate::port::{Port, Token};
use crate::Time;

#[derive(Default)]
pub struct Fencing {
    tokens: BTreeMap<Port, Token>,
    /// What each port's page says, in true time.
    valid_until: BTreeMap<Token, Time>,
}

impl Fencing {
    pub fn next_token(&self) -> Token {
        self.tokens.len()
    }

    pub fn opened(&mut self, port: Port, token: Token) {
        assert!(self.tokens.insert(port, token).is_none(), "invariant 6: {port:?} was used before");
    }

    pub fn published(&mut self, token: Token, valid_until: Time) {
        self.valid_until.insert(token, valid_until);
    }

    pub fn released(&mut self, port: Port) {
        self.published(self.tokens[&port], 0);
    }

    pub fn reported(&self, now: Time, port: Port, reason: u32) {
        let fenced = self.tokens.get(&port).is_none_or(|token| self.valid_until[token] <= now);
        let was_fenced = ![uapi::GONE_CLOSED, uapi::GONE_NODE_LEFT].contains(&reason);
        assert!(fenced || !was_fenced, "invariant 7: {port:?} was reported gone, and may serve");
    }
}

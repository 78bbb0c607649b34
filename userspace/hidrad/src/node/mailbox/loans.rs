//! The daemon's own accounts of what it has lent to one port.

use hidra_core::time::Instant;
use hidra_socket::rings::{sent_size, Rings, LOANS, MESSAGE_COST};
use hidra_uapi::{Address, Outgoing};
use zerocopy::{FromBytes, IntoBytes};

use super::Transport;

/// The most that a port is lent for one address.
const LOAN_BYTES: usize = 128 << 10;

struct Loan {
    to: Address,
    /// What has been lent, and has come back neither as messages nor unspent.
    owed: usize,
    /// Whether it is kept full.
    is_active: bool,
    /// Whether it is less than full, and whether it has paid for a message since the last sweep.
    is_low: bool,
    was_used: bool,
}

/// The loans, in their places in the rings.
#[derive(Default)]
pub(super) struct Loans {
    loans: Vec<Loan>,
    /// The place that was last given to another address.
    last_replaced: usize,
}

/// A port, with the transport's lock held.
pub(super) struct Held<'a> {
    pub transport: &'a mut Transport,
    pub now: Instant,
    pub port: u32,
    pub rings: &'a Rings,
}

impl Loans {
    pub fn any_active(&self) -> bool {
        self.loans.iter().any(|it| it.is_active)
    }

    /// Makes a loan for an address, while none is owed.
    pub fn open(&mut self, rings: &Rings, to: Address) {
        let known = self.loans.iter().position(|it| it.to.as_bytes() == to.as_bytes());
        let vacant = || self.loans.iter().position(|it| !it.is_active);
        let loan = Loan { to, owed: 0, is_active: true, is_low: true, was_used: true };
        let place = known.or_else(vacant).unwrap_or(self.loans.len());
        if place == self.loans.len() && place < LOANS {
            self.loans.push(loan);
            return rings.set_loan(place, to);
        }
        self.last_replaced = if place < LOANS { place } else { (self.last_replaced + 1) % LOANS };
        self.loans[self.last_replaced] = loan;
        rings.set_loan(self.last_replaced, to);
    }

    /// The messages of a send ring's contents, as far as they are whole and paid for. Their addresses are
    /// offsets into `bytes`.
    pub fn charge(&mut self, bytes: &[u8], messages: &mut Vec<Outgoing>) {
        let mut offset = 0;
        while let Ok(([place, length], rest)) = <[u32; 2]>::read_from_prefix(&bytes[offset..]) {
            let (cost, size) = (length as usize + MESSAGE_COST, sent_size(length as usize));
            let loan = self.loans.get_mut(place as usize).filter(|it| it.owed >= cost);
            let Some(loan) = loan.filter(|_| size <= bytes.len() - offset) else { return };
            (loan.owed, loan.is_low, loan.was_used) = (loan.owed - cost, true, true);
            messages.push(Outgoing {
                to: loan.to,
                length,
                data: (bytes.len() - rest.len()) as u64,
            });
            offset += size;
        }
    }

    /// Fills up the loans that are low, or `all`. It ends those whose flows have.
    pub fn renew(&mut self, held: &mut Held, all: bool) {
        for (place, loan) in self.loans.iter_mut().enumerate() {
            if loan.is_active && (loan.is_low || all) {
                match held.transport.lend(held.now, held.port, loan.to, LOAN_BYTES - loan.owed) {
                    Some(amount) => {
                        loan.owed += amount;
                        loan.is_low = loan.owed < LOAN_BYTES;
                        held.rings.lend(place, amount);
                    }
                    None => loan.end(held, place),
                }
            }
        }
    }

    /// Ends the loans that were not used since the last call.
    pub fn sweep(&mut self, held: &mut Held) {
        for (place, loan) in self.loans.iter_mut().enumerate() {
            if loan.is_active && !std::mem::take(&mut loan.was_used) {
                loan.end(held, place);
            }
        }
    }

    /// Lets the client spend no more. What it has spent may not be in the send ring yet.
    pub fn freeze(&self, rings: &Rings) {
        (0..self.loans.len()).for_each(|place| _ = rings.recall(place));
    }

    /// Takes back all that is owed, once the client can have accepted no more.
    pub fn settle(&mut self, held: &mut Held) {
        for loan in self.loans.iter_mut().filter(|it| it.owed > 0) {
            held.transport.repay(held.now, held.port, loan.to, std::mem::take(&mut loan.owed));
        }
    }
}

impl Loan {
    fn end(&mut self, held: &mut Held, place: usize) {
        let unspent = held.rings.recall(place).min(self.owed);
        held.transport.repay(held.now, held.port, self.to, unspent);
        (self.owed, self.is_active) = (self.owed - unspent, false);
    }
}

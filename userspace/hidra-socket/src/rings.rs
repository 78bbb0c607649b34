//! The memory that a port shares with the daemon, so that most messages need no request.
//!
//! **Sending.** The daemon lends the client some credit of each flow that it has lately used, and a
//! message that a loan pays for is accepted once it is in the send ring. Any other needs a `PortSend`,
//! which can be refused.
//!
//! **Receiving.** The daemon moves messages from the port's inbox to the receive ring. For all else it
//! sets a flag, and the client makes a `PortReceive`. The client also does once the ring's contents are
//! older than the view, since their sender may have been excluded.
//!
//! The daemon trusts none of these words. It keeps its own positions and accounts, and copies what it reads.

use std::num::NonZeroUsize;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use hidra_uapi::{Address, Delivery};
use nix::fcntl::{fcntl, SealFlag, F_ADD_SEALS};
use nix::sys::memfd::{memfd_create, MFdFlags};
use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::{libc, unistd, Result};
use zerocopy::{FromZeros, IntoBytes};

/// The size of each ring.
pub const RING_BYTES: usize = 256 << 10;
/// To how many addresses a port can have loans at a time.
pub const LOANS: usize = 64;
/// What a message takes of a loan, beyond its length.
pub const MESSAGE_COST: usize = 128;
const WORD: usize = size_of::<u64>();

/// The flags in the low bits of `receive_end`, which counts whole words.
const SHOWN: u64 = 1;
const MUST_ASK: u64 = 2;

/// A word in a cache line of its own.
#[repr(C, align(64))]
struct Line(AtomicU64);

#[repr(C)]
struct Loan {
    /// The node and its `joined`, and then the port. They change only during a request.
    address: [AtomicU64; 2],
    credit: AtomicU64,
}

/// Bytes in a circle. Positions only grow, and are multiples of a word.
#[repr(C)]
pub struct Ring([AtomicU64; RING_BYTES / WORD]);

/// All that the two ends share.
#[repr(C)]
pub struct Rings {
    send_start: Line,
    send_end: Line,
    /// Not 0 if the daemon has to be woken for the next message.
    is_asleep: Line,
    receive_start: Line,
    receive_end: Line,
    /// The view in which all senders of the receive ring's messages were members.
    view: Line,
    loans: [Loan; LOANS],
    /// Each message is a word with its loan and its length, and then its bytes.
    pub send: Ring,
    /// Each message is as `PortReceive` gives it.
    pub receive: Ring,
}

impl Ring {
    fn word(&self, position: u64) -> &AtomicU64 {
        &self.0[position as usize / WORD % self.0.len()]
    }

    /// Stores `bytes` with padding, and returns the position behind that.
    pub fn write(&self, mut position: u64, bytes: &[u8]) -> u64 {
        let whole = bytes.chunks_exact(WORD);
        let (rest, mut last) = (whole.remainder(), [0; WORD]);
        last[..rest.len()].copy_from_slice(rest);
        let words = whole.map(|it| it.try_into().expect("a whole word"));
        words.chain((!rest.is_empty()).then_some(last)).for_each(|word| {
            self.word(position).store(u64::from_ne_bytes(word), Relaxed);
            position += WORD as u64;
        });
        position
    }

    /// Fills `bytes`, which are whole words.
    pub fn read(&self, position: u64, bytes: &mut [u8]) {
        for (word, position) in bytes.chunks_exact_mut(WORD).zip((position..).step_by(WORD)) {
            word.copy_from_slice(&self.word(position).load(Relaxed).to_ne_bytes());
        }
    }
}

/// The room that a message takes in the send ring.
pub fn sent_size(length: usize) -> usize {
    WORD + length.next_multiple_of(WORD)
}

/// The room that one takes in the receive ring.
pub fn delivered_size(length: u32) -> usize {
    size_of::<Delivery>() + (length as usize).next_multiple_of(WORD)
}

fn words_of(Address { node, joined, port }: Address) -> [u64; 2] {
    [(u64::from(node) << 32) | u64::from(joined), port.into()]
}

/// The client's end. It makes one call at a time, and none during a request.
impl Rings {
    /// Puts messages in the send ring for as long as loans pay for them, and returns how many.
    pub fn push<'a>(&self, messages: impl Iterator<Item = (Address, &'a [u8])>) -> usize {
        let (start, mut end) = (self.send_start.0.load(Acquire), self.send_end.0.load(Relaxed));
        let mut count = 0;
        for (to, bytes) in messages {
            let is_for =
                |it: &Loan| it.address.each_ref().map(|it| it.load(Relaxed)) == words_of(to);
            let Some(place) = self.loans.iter().position(is_for) else { break };
            let pay = |credit: u64| credit.checked_sub((bytes.len() + MESSAGE_COST) as u64);
            if (end - start) as usize + sent_size(bytes.len()) > RING_BYTES
                || self.loans[place].credit.fetch_update(SeqCst, SeqCst, pay).is_err()
            {
                break;
            }
            end = self.send.write(end, [place as u32, bytes.len() as u32].as_bytes());
            end = self.send.write(end, bytes);
            count += 1;
        }
        self.send_end.0.store(end, SeqCst);
        count
    }

    /// Says, after a push, whether the daemon has to be woken.
    pub fn take_sleeper(&self) -> bool {
        self.is_asleep.0.swap(0, SeqCst) != 0
    }

    /// Takes up to `limit` messages, as far as they fit in `buffer`, and returns their size. That is 0
    /// if there are none, or they are not of this `view`. The error is the size of one that does not fit.
    pub fn pop(
        &self,
        view: u32,
        buffer: &mut [u8],
        limit: u32,
    ) -> std::result::Result<usize, usize> {
        let (start, end) = (self.receive_start.0.load(Relaxed), self.published_end());
        if self.view.0.load(Relaxed) != view.into() {
            return Ok(0);
        }
        let mut length = 0;
        for _ in (0..limit).take_while(|_| start < end) {
            let size = delivered_size(self.delivery_at(start + length as u64).length);
            match (length + size > buffer.len(), length) {
                (true, 0) => return Err(size),
                (true, _) => break,
                (false, _) => length += size,
            }
            if start + length as u64 >= end {
                break;
            }
        }
        self.receive.read(start, &mut buffer[..length]);
        self.receive_start.0.store(start + length as u64, Release);
        Ok(length)
    }

    /// Whether the receive ring has messages.
    pub fn has_messages(&self) -> bool {
        self.receive_start.0.load(Relaxed) < self.published_end()
    }

    /// Says whether the port has just become empty, so that the caller must take back the byte that
    /// makes the readiness descriptor readable.
    pub fn take_shown(&self) -> bool {
        let (start, end) = (self.receive_start.0.load(Relaxed), &self.receive_end.0);
        end.compare_exchange(start | SHOWN, start, SeqCst, Relaxed).is_ok()
    }

    fn published_end(&self) -> u64 {
        self.receive_end.0.load(Acquire) & !(SHOWN | MUST_ASK)
    }
}

/// The daemon's end.
impl Rings {
    /// The header of a message in the receive ring.
    pub fn delivery_at(&self, position: u64) -> Delivery {
        let mut header = Delivery::new_zeroed();
        self.receive.read(position, header.as_mut_bytes());
        header
    }

    /// Copies what the send ring has behind `start` to `buffer`, and frees it. The client wakes the
    /// daemon for anything later. Returns the new start.
    pub fn drain(&self, start: u64, buffer: &mut Vec<u8>) -> u64 {
        self.is_asleep.0.store(1, SeqCst);
        let length = self.send_end.0.load(SeqCst).wrapping_sub(start).min(RING_BYTES as u64);
        buffer.resize(length as usize / WORD * WORD, 0);
        self.send.read(start, buffer);
        let start = start + buffer.len() as u64;
        self.send_start.0.store(start, Release);
        start
    }

    /// Names the address of a loan.
    pub fn set_loan(&self, place: usize, to: Address) {
        let words = self.loans[place].address.iter().zip(words_of(to));
        words.for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// Adds to a loan.
    pub fn lend(&self, place: usize, amount: usize) {
        self.loans[place].credit.fetch_add(amount as u64, SeqCst);
    }

    /// Takes back what the client says that it has not spent of one.
    pub fn recall(&self, place: usize) -> usize {
        self.loans[place].credit.swap(0, SeqCst) as usize
    }

    /// How much of the receive ring, which the daemon has filled up to `end`, is unread.
    pub fn unread(&self, end: u64) -> usize {
        let unread = end.wrapping_sub(self.receive_start.0.load(Acquire));
        unread.min(end).min(RING_BYTES as u64) as usize / WORD * WORD
    }

    /// Sets the view, while the ring is empty or the client is in a request.
    pub fn set_view(&self, view: u32) {
        self.view.0.store(view.into(), Relaxed);
    }

    /// Shows the client the ring up to `end`, and whether more waits in the inbox. Says whether the port
    /// has just become readable, so that the caller must make the readiness descriptor so.
    pub fn publish(&self, end: u64, must_ask: bool) -> bool {
        let state = end | if must_ask { MUST_ASK } else { 0 };
        if must_ask || self.unread(end) > 0 {
            return self.receive_end.0.swap(state | SHOWN, SeqCst) & SHOWN == 0;
        }
        // The ring only ends earlier than it did during a request, when the client changes nothing.
        let shown = self.receive_end.0.fetch_and(!MUST_ASK, SeqCst);
        if shown & !(SHOWN | MUST_ASK) != end {
            self.receive_end.0.store(end | (shown & SHOWN), SeqCst);
        }
        false
    }
}

/// [`Rings`] in a file that both processes have mapped.
#[derive(Debug)]
pub struct SharedRings(NonNull<Rings>);

// SAFETY: The memory is only touched through atomics, and any thread may unmap it.
unsafe impl Send for SharedRings {}
// SAFETY: As above.
unsafe impl Sync for SharedRings {}

impl SharedRings {
    const BYTES: NonZeroUsize = NonZeroUsize::new(size_of::<Rings>()).unwrap();

    /// Makes empty ones, and the file for the client to map. Its size can never change.
    pub fn create() -> Result<(Self, OwnedFd)> {
        let file = memfd_create("hidra", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        unistd::ftruncate(&file, Self::BYTES.get() as libc::off_t)?;
        let size = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
        fcntl(&file, F_ADD_SEALS(size | SealFlag::F_SEAL_SEAL))?;
        Ok((Self::map(&file)?, file))
    }

    /// Maps the file of [`Self::create`].
    pub fn map(file: impl AsFd) -> Result<Self> {
        let (protection, flags) =
            (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED);
        // SAFETY: The kernel picks the address, so the mapping replaces nothing.
        unsafe { mman::mmap(None, Self::BYTES, protection, flags, file, 0) }
            .map(|it| Self(it.cast()))
    }
}

impl std::ops::Deref for SharedRings {
    type Target = Rings;

    fn deref(&self) -> &Rings {
        // SAFETY: The mapping is aligned and lives as long as `self`. Any bytes are atomic words.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedRings {
    fn drop(&mut self) {
        // SAFETY: This is the mapping that `map` made, and nothing borrows it any more.
        let _ = unsafe { mman::munmap(self.0.cast(), Self::BYTES.get()) };
    }
}

// SPDX-License-Identifier: GPL-2.0-only

//! The CRC-32C of frames that have no key.
//!
//! With a processor's own instruction, the kernel's is the quickest. Without one it takes a byte at a
//! time, and an emulator takes a bit at a time. So the module has tables for eight bytes at a time, and
//! times the two when it loads, as the kernel does for RAID's parity.

use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};

use crate::sys;

/// The polynomial, with its lowest power first.
const POLYNOMIAL: u32 = 0x82f6_3b78;
/// Each is timed so often, and its best time counts, since the thread may be preempted.
const TRIALS: usize = 8;

/// Table `n` has the remainder of each byte when `n` zero bytes follow it.
static TABLES: [[u32; 256]; 8] = tables();
static USES_TABLES: Atomic<bool> = Atomic::new(false);

/// Continues the CRC-32C `previous` (0 at first) over `bytes`.
pub fn crc32c(previous: u32, bytes: &[u8]) -> u32 {
    match USES_TABLES.load(Relaxed) {
        true => by_tables(previous, bytes),
        false => sys::crc32c(previous, bytes),
    }
}

/// Picks the quicker of the two.
pub(crate) fn calibrate() {
    let time = |crc: fn(u32, &[u8]) -> u32| {
        let trial = |_| {
            let began = sys::now();
            core::hint::black_box(crc(0, core::hint::black_box(TABLES.as_bytes())));
            sys::now().since(began)
        };
        (0..TRIALS).map(trial).min()
    };
    USES_TABLES.store(time(by_tables) < time(sys::crc32c), Relaxed);
}

fn by_tables(previous: u32, bytes: &[u8]) -> u32 {
    let look_up = |table: &[u32; 256], byte: u8| table.get(usize::from(byte)).copied().unwrap_or(0);
    let (mut crc, mut rest) = (!previous, bytes);
    while let Some((word, after)) = rest.split_first_chunk() {
        let word = (u64::from_le_bytes(*word) ^ u64::from(crc)).to_be_bytes();
        crc = TABLES.iter().zip(word).fold(0, |sum, (table, byte)| sum ^ look_up(table, byte));
        rest = after;
    }
    let [first, ..] = &TABLES;
    !rest.iter().fold(crc, |crc, &byte| (crc >> 8) ^ look_up(first, crc as u8 ^ byte))
}

#[expect(
    clippy::indexing_slicing,
    clippy::arithmetic_side_effects,
    reason = "the compiler runs it"
)]
const fn tables() -> [[u32; 256]; 8] {
    let (mut tables, mut byte) = ([[0; 256]; 8], 0);
    while byte < 256 {
        let (mut crc, mut bits) = (byte as u32, 0);
        while bits < 64 {
            crc = (crc >> 1) ^ (POLYNOMIAL * (crc & 1));
            tables[bits / 8][byte] = crc;
            bits += 1;
        }
        byte += 1;
    }
    tables
}

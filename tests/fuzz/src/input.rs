//! A fuzzer's bytes, read as choices. Past their end every choice is the first.

use zerocopy::{FromBytes, IntoBytes};

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.take(1).first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    pub fn below(&mut self, limit: usize) -> usize {
        let high = if limit > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % limit.max(1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// So many bytes, or all that are left.
    pub fn take(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(count.min(self.0.len()));
        self.0 = rest;
        taken
    }

    /// Changes a few fields of what is valid, since bytes from nowhere fail the first check.
    pub fn distort<T: FromBytes + IntoBytes + ?Sized>(&mut self, value: &mut T) {
        let bytes = value.as_mut_bytes();
        for _ in 0..self.pick(&[0, 0, 1, 1, 2, 3, 4, 8]) {
            let (start, width) = (self.below(bytes.len()), self.pick(&[1, 2, 4, 8, 16]));
            let end = bytes.len().min(start + width);
            match (self.below(5), &mut bytes[start..end]) {
                (0, field) => field.fill(0),
                (1, field) => field.fill(0xff),
                (2, [first, ..]) => *first = first.wrapping_add(1),
                (3, [first, ..]) => *first = first.wrapping_sub(1),
                (_, field) => field.fill_with(|| self.byte()),
            }
        }
    }
}

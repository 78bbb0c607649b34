//! A first-in, first-out queue that grows fallibly.

use crate::host::{List, NoMemory};

/// A ring buffer. Its users bound its length.
#[derive(Debug)]
pub struct Queue<T> {
    /// Its length is zero or a power of two.
    slots: List<Option<T>>,
    head: usize,
    len: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { slots: List::default(), head: 0, len: 0 }
    }
}

impl<T> Queue<T> {
    /// How many items wait.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Makes sure that the next `additional` pushes succeed without allocating.
    pub fn reserve(&mut self, additional: usize) -> Result<(), NoMemory> {
        let wanted = self.len.saturating_add(additional);
        if wanted <= self.slots.len() {
            return Ok(());
        }
        let capacity = wanted.checked_next_power_of_two().ok_or(NoMemory)?;
        let mut slots = List::default();
        slots.reserve(capacity)?;
        let len = self.len;
        for _ in 0..capacity {
            slots.push(self.pop())?;
        }
        *self = Self { slots, head: 0, len };
        Ok(())
    }

    /// Adds `item` at the back.
    pub fn push(&mut self, item: T) -> Result<(), NoMemory> {
        self.reserve(1)?;
        let place = self.place(self.len);
        *self.slots.get_mut(place).ok_or(NoMemory)? = Some(item);
        self.len = self.len.saturating_add(1);
        Ok(())
    }

    /// Takes the item at the front.
    pub fn pop(&mut self) -> Option<T> {
        let item = self.slots.get_mut(self.head)?.take()?;
        self.head = self.place(1);
        self.len = self.len.saturating_sub(1);
        Some(item)
    }

    /// The item `offset` places from the front.
    pub fn get(&self, offset: usize) -> Option<&T> {
        let slot = self.slots.get(self.place(offset))?;
        slot.as_ref().filter(|_| offset < self.len)
    }

    /// The item `offset` places from the front.
    pub fn get_mut(&mut self, offset: usize) -> Option<&mut T> {
        let (place, len) = (self.place(offset), self.len);
        self.slots.get_mut(place)?.as_mut().filter(|_| offset < len)
    }

    /// The items, from the front.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len).filter_map(|offset| self.get(offset))
    }

    /// Gives back the memory of an empty queue that once held more than `modest` items.
    pub fn shrink(&mut self, modest: usize) {
        if self.is_empty() && self.slots.len() > modest {
            *self = Self::default();
        }
    }

    /// Keeps the items that `keep` accepts, in order.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        for _ in 0..self.len {
            if let Some(item) = self.pop().filter(&mut keep) {
                // It cannot fail: the pop made room.
                let _ = self.push(item);
            }
        }
    }

    fn place(&self, offset: usize) -> usize {
        self.head.wrapping_add(offset) & self.slots.len().wrapping_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn behaves_as_a_deque_through_growth_and_wrapping() {
        let (mut queue, mut model) = (Queue::default(), VecDeque::new());
        for n in 0..2000 {
            match n % 7 {
                0 | 3 => assert_eq!(queue.pop(), model.pop_front()),
                5 if n % 50 == 0 => {
                    queue.retain(|item| item % 3 != 0);
                    model.retain(|item| item % 3 != 0);
                }
                _ => {
                    queue.push(n).unwrap();
                    model.push_back(n);
                }
            }
            assert_eq!(queue.len(), model.len());
            assert_eq!(queue.get(n % 90), model.get(n % 90));
        }
    }
}

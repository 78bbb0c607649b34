//! The driver's platform, in memory and on one thread. Time passes only when a script says so.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::ops::DerefMut;
use std::rc::Rc;

use hidra_core::clocks::Clocks;
use hidra_core::errno::Errno;
use hidra_core::link::{Link, Links};
use hidra_core::membership::Membership;
use hidra_core::time::Instant;
use hidra_core::transport::{Burst, PortState};
use hidra_core::wire::{Plane, Transmit};
use hidra_driver::{DataPath, Platform, PortOwner, Sockets, StateFile, Summary, Waiter};

/// A lock that is taken twice panics, where a real one would hang.
pub struct Machine {
    pub now: Cell<Instant>,
    membership: RefCell<Membership>,
    has_changed: Cell<bool>,
    data_path: RefCell<DataPath<Self>>,
    summary: RefCell<Summary>,
    pub lease_page: Cell<[u64; 4]>,
    /// In the order of [`Waiter`].
    pub woken: [Cell<bool>; 4],
}

impl Machine {
    pub fn new(now: Instant) -> Self {
        Self {
            now: now.into(),
            membership: Membership::new().unwrap().into(),
            has_changed: Cell::default(),
            data_path: DataPath::new().unwrap().into(),
            summary: RefCell::default(),
            lease_page: Cell::default(),
            woken: Default::default(),
        }
    }
}

impl Platform for Machine {
    type Sockets = Nic;
    type PortOwner = Nobody;
    type DataPathGuard<'a> = RefMut<'a, DataPath<Self>>;

    fn now(&self) -> Instant {
        self.now.get()
    }

    fn clocks(&self) -> Clocks {
        Clocks { boot_ns: self.now().0, now: self.now() }
    }

    fn membership(&self) -> impl DerefMut<Target = Membership> {
        self.membership.borrow_mut()
    }

    fn note_change(&self) {
        self.has_changed.set(true);
    }

    fn take_change(&self) -> bool {
        self.has_changed.take()
    }

    fn data_path(&self) -> Self::DataPathGuard<'_> {
        self.data_path.borrow_mut()
    }

    fn summary(&self) -> impl DerefMut<Target = Summary> {
        self.summary.borrow_mut()
    }

    fn publish_lease(&self, words: [u64; 4]) {
        self.lease_page.set(words);
    }

    fn wake(&self, waiter: Waiter) {
        self.woken[waiter as usize].set(true);
    }
}

/// No program waits, since the script says when each one asks.
#[derive(Clone)]
pub struct Nobody;

impl PortOwner for Nobody {
    const KEEPS_STATE: bool = false;

    fn publish(&self, _: u64) {}

    fn notify(&self, _: PortState) {}
}

#[derive(Clone, Default)]
pub struct Nic(Rc<RefCell<Queues>>);

#[derive(Default)]
struct Queues {
    /// By plane, and then by link.
    arrived: [[VecDeque<Vec<u8>>; 2]; 2],
    sent: Vec<(Plane, Transmit, Vec<u8>)>,
}

impl Nic {
    pub fn put(&self, plane: Plane, link: Link, frame: &[u8]) {
        self.0.borrow_mut().arrived[index(plane)][link.index()].push_back(frame.into());
    }

    pub fn has_frames(&self, plane: Plane) -> bool {
        self.0.borrow().arrived[index(plane)].iter().any(|queue| !queue.is_empty())
    }

    fn send(&self, plane: Plane, transmit: Transmit, frame: Vec<u8>) {
        let sent = &mut self.0.borrow_mut().sent;
        assert!(sent.len() < crate::SPIN, "a node sends without end");
        sent.push((plane, transmit, frame));
    }

    fn receive(&self, plane: Plane, link: Link) -> Option<Vec<u8>> {
        self.0.borrow_mut().arrived[index(plane)][link.index()].pop_front()
    }

    pub fn take_sent(&self) -> Vec<(Plane, Transmit, Vec<u8>)> {
        std::mem::take(&mut self.0.borrow_mut().sent)
    }
}

pub fn index(plane: Plane) -> usize {
    usize::from(plane == Plane::Data)
}

impl Sockets for Nic {
    type Source = ();
    type Frame = Vec<u8>;

    fn send_control(&self, transmit: &Transmit, frame: &[u8]) -> u64 {
        self.send(Plane::Control, *transmit, frame.into());
        0
    }

    fn receive_control<'a>(&self, link: Link, buffer: &'a mut [u8]) -> Option<(&'a mut [u8], ())> {
        let frame = self.receive(Plane::Control, link)?;
        let room = &mut buffer[..frame.len()];
        room.copy_from_slice(&frame);
        Some((room, ()))
    }

    fn send_data(&self, link: Link, burst: &mut Burst) -> u64 {
        for place in 0..burst.frames() {
            let (to, via, length) = (Some(burst.to), Links::of(link), burst.frame_bytes(place));
            let mut frame = vec![0; length];
            assert!(burst.seal(place, &mut frame), "a frame does not have the size that it claims");
            self.send(Plane::Data, Transmit { to, needs_broadcast: false, via, length }, frame);
        }
        0
    }

    fn receive_data(&self, link: Link, limit: usize, take: impl FnMut(Vec<u8>)) -> usize {
        std::iter::from_fn(|| self.receive(Plane::Data, link)).take(limit).map(take).count()
    }
}

/// A state file, which outlasts the runs that have it open.
#[derive(Clone, Default)]
pub struct File(pub Rc<RefCell<Vec<u8>>>);

impl StateFile for File {
    fn read(&mut self, mut buffer: &mut [u8]) -> Result<usize, Errno> {
        std::io::Write::write(&mut buffer, &self.0.borrow()).or(Err(Errno::Io))
    }

    fn write_durably(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Errno> {
        let mut contents = self.0.borrow_mut();
        let length = contents.len().max(offset + bytes.len());
        contents.resize(length, 0);
        contents[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

//! One live node, driven as the module and the daemon drive theirs.

use hidra_core::clocks::Clocks;
use hidra_core::config::Timing;
use hidra_core::errno::Errno;
use hidra_core::host::crc32c;
use hidra_core::membership::stable::{FILE_BYTES, RECORD_BYTES, SLOT_OFFSETS};
use hidra_core::membership::{Cursor, Launch, Membership, Run};
use hidra_core::node::NodeId;
use hidra_core::time::{Instant, Span};
use hidra_core::transport::{Exchange, Shared};
use hidra_core::uapi::{self, Address, Key, NodeEntry, Up};
use hidra_core::wire::{Credentials, Envelope, Keyring, Plane, Session, Transmit, VERSIONS};
use zerocopy::FromZeros;

pub const NODES: u32 = 3;
/// With a lease of six, the shortest timing, so that short inputs get far.
pub const HEARTBEAT: Span = Timing::MIN_HEARTBEAT;
/// No input justifies so many frames, or so many turns of a driver's loop, at one moment.
pub const SPIN: usize = 20_000;

/// The keys with these numbers.
pub fn keys(numbers: &[u8]) -> Vec<Key> {
    numbers.iter().map(|&number| Key { bytes: [number; uapi::KEY_BYTES] }).collect()
}

/// So many equal nodes.
pub fn entries(count: u32) -> Vec<NodeEntry> {
    (1..=count).map(|id| NodeEntry { id, votes: 1, ..NodeEntry::new_zeroed() }).collect()
}

/// An `Up` request, with its arrays.
#[derive(Clone)]
pub struct Launching {
    pub up: Up,
    pub nodes: Vec<NodeEntry>,
    pub keys: Vec<u8>,
}

impl Launching {
    /// A valid one for node 1.
    pub fn usual(with_key: bool, with_second_link: bool) -> Self {
        let heartbeat_us = HEARTBEAT.over(1000).0 as u32;
        let mut up = Up {
            node_count: NODES,
            node: 1,
            tie_breaker: 1,
            heartbeat_us,
            lease_us: 6 * heartbeat_us,
            mtu: uapi::MIN_MTU,
            flags: uapi::UP_BOOTSTRAP,
            key_count: with_key.into(),
            second_link: with_second_link.into(),
            ..Up::new_zeroed()
        };
        up.name[..4].copy_from_slice(b"fuzz");
        Self { up, nodes: entries(NODES), keys: vec![1; with_key.into()] }
    }
}

pub struct Node {
    pub now: Instant,
    pub membership: Membership,
    pub exchange: Exchange<()>,
    pub file: Vec<u8>,
    pub cursor: Cursor,
    /// The ports whose descriptors are open.
    pub ports: Vec<Address>,
    pub has_second_link: bool,
    /// What it has sent, for the cluster to carry.
    pub sent: Vec<(Plane, Transmit, Vec<u8>)>,
    /// Envelopes with its credentials, so that its frames can be changed and still be its own.
    twins: [Envelope; 2],
    buffer: Vec<u8>,
}

impl Node {
    pub fn new(now: Instant) -> Self {
        let twin = |plane| Envelope::new(plane, Credentials::none()).unwrap();
        Self {
            now,
            membership: Membership::new().unwrap(),
            exchange: Exchange::new().unwrap(),
            file: Vec::new(),
            cursor: Cursor::default(),
            ports: Vec::new(),
            has_second_link: false,
            sent: Vec::new(),
            twins: [Plane::Control, Plane::Data].map(twin),
            buffer: vec![0; uapi::MAX_MTU as usize],
        }
    }

    pub fn start(&mut self, launching: &Launching, session: Session) -> Result<(), Errno> {
        let (Launching { up, nodes, .. }, keys) = (launching, &keys(&launching.keys));
        let launch = Launch { up, nodes, keys, session, versions: VERSIONS };
        let run = Run::new(self.now, &launch, &self.file)?;
        let cluster = crc32c(0, up.name.split(|&byte| byte == 0).next().unwrap());
        let (me, keys) = (run.identity(), Keyring::new(keys).unwrap());
        self.impersonate(&Credentials { cluster, me, session, versions: VERSIONS, keys });
        self.has_second_link = up.second_link != 0;
        self.membership.start(self.now, run);
        self.flush();
        Ok(())
    }

    pub fn id(&self) -> NodeId {
        self.credentials().me.id
    }

    pub fn credentials(&self) -> &Credentials {
        self.twins[0].credentials()
    }

    pub fn impersonate(&mut self, credentials: &Credentials) {
        self.twins.iter_mut().for_each(|twin| twin.renew(credentials));
    }

    pub fn twin(&mut self, plane: Plane) -> &mut Envelope {
        &mut self.twins[usize::from(plane == Plane::Data)]
    }

    /// Does what a driver does after any input, until it could sleep.
    pub fn flush(&mut self) {
        let Self { now, membership, exchange, file, sent, buffer, .. } = self;
        let now = *now;
        for _ in 0..SPIN {
            membership.handle_clocks(Clocks { boot_ns: now.0, now });
            if membership.deadline(now) <= now {
                membership.handle_timeout(now);
            }
            membership.poll_lease();
            exchange.observe(membership);
            exchange.handle_timeout(now);
            let transmit = (membership.poll_transmit(now, buffer).map(|it| (Plane::Control, it)))
                .or_else(|| exchange.poll_transmit(now, buffer).map(|it| (Plane::Data, it)));
            if let Some((plane, transmit)) = transmit {
                sent.push((plane, transmit, buffer[..transmit.length].to_vec()));
            } else if membership.monitor().is_some_and(|monitor| monitor.wants_write()) {
                let mut record = [0; RECORD_BYTES];
                assert!(membership.poll_write(now, &mut record));
                file.resize(FILE_BYTES, 0);
                for offset in SLOT_OFFSETS {
                    file[offset..][..RECORD_BYTES].copy_from_slice(&record);
                }
                membership.handle_written(now, true);
            } else if exchange.poll_news().is_none()
                && membership.deadline(now).min(exchange.deadline(now)) > now
            {
                return;
            }
        }
        panic!("node {:?} spins", self.id());
    }
}

impl Shared for Node {
    type Token = ();

    fn with<R>(&mut self, action: impl FnOnce(&mut Exchange<()>, Instant) -> R) -> R {
        let outcome = action(&mut self.exchange, self.now);
        self.flush();
        outcome
    }
}

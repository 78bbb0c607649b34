//! The same loads on `hidra-kv` and on etcd.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{ensure, Result};
use hidra_kv::StoreRef;
use hidra_orb::{Call, CallError, Orb, Reference};

use crate::meter::{latencies, rates};
use crate::report;

/// All calls are about one key, so all writes conflict.
pub const KEY: &str = "benchmark";
pub const VALUE: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const IN_FLIGHT: usize = 64;
/// So many writes come before a fault, and after it.
const MARGIN: usize = 20;

pub trait Client {
    /// A call that is under way.
    type Pending;

    fn begin_write(&mut self) -> Result<Self::Pending>;
    fn begin_read(&mut self) -> Result<Self::Pending>;
    /// Waits for a call's answer, and checks it.
    fn finish(&mut self, call: Self::Pending) -> Result<()>;

    /// Does all that a client must to get a write through a failure.
    fn write_persistently(&mut self) -> Result<()> {
        self.write()
    }

    /// Whether the server on this node puts the writes in order.
    fn is_beside_leader(&mut self) -> Result<bool>;

    fn write(&mut self) -> Result<()> {
        self.begin_write().and_then(|call| self.finish(call))
    }
}

#[derive(clap::Subcommand)]
pub enum Load {
    /// Microseconds for each write, one at a time
    WriteLatency,
    /// Writes a second
    WriteRate,
    /// Linearizable reads a second
    ReadRate,
    /// Write until the input ends, and print the longest gap in milliseconds
    Gap,
    /// Say whether this node has the leader, once a write has gone through
    Leads,
}

impl Load {
    pub fn run<C: Client>(&self, client: &mut C) -> Result<()> {
        client.write_persistently()?;
        match self {
            Self::WriteLatency => report(&latencies(|| client.write())?),
            Self::WriteRate => report(&rates(client, IN_FLIGHT, C::begin_write, C::finish)?),
            Self::ReadRate => report(&rates(client, IN_FLIGHT, C::begin_read, C::finish)?),
            Self::Gap => report(&[longest_gap(client)?.as_secs_f64() * 1e3]),
            Self::Leads => report(&client.is_beside_leader()?),
        }
    }
}

fn longest_gap(client: &mut impl Client) -> Result<Duration> {
    let (end, has_ended) = mpsc::channel();
    thread::spawn(move || end.send(io::stdin().lines().count()));
    (0..MARGIN).try_for_each(|_| client.write_persistently())?;
    println!("ready");
    let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
    let before_the_end = std::iter::from_fn(|| has_ended.try_recv().is_err().then_some(0));
    for _ in before_the_end.chain(0..MARGIN) {
        client.write_persistently()?;
        (longest, last) = (longest.max(last.elapsed()), Instant::now());
    }
    Ok(longest)
}

pub struct Kv {
    orb: Orb,
    store: <StoreRef as Reference>::Async,
}

pub enum KvCall {
    Write(Call<()>),
    Read(Call<String, CallError<hidra_kv::store::GetError>>),
}

impl Kv {
    pub fn connect() -> Result<Self> {
        let orb = Orb::open()?;
        Ok(Self { store: orb.resolve::<StoreRef>("kv")?.to_async(), orb })
    }
}

impl Client for Kv {
    type Pending = KvCall;

    fn begin_write(&mut self) -> Result<KvCall> {
        Ok(KvCall::Write(self.store.put(KEY, VALUE)))
    }

    fn begin_read(&mut self) -> Result<KvCall> {
        Ok(KvCall::Read(self.store.get(KEY)))
    }

    fn finish(&mut self, call: KvCall) -> Result<()> {
        match call {
            KvCall::Write(call) => call.wait()?,
            KvCall::Read(call) => ensure!(call.wait()? == VALUE, "a read has the wrong value"),
        }
        Ok(())
    }

    fn is_beside_leader(&mut self) -> Result<bool> {
        let bindings = self.orb.bindings(Duration::from_secs(30))?;
        Ok(bindings.iter().any(|store| store.address.node == self.orb.address().node))
    }
}

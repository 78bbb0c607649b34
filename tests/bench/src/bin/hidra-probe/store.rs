//! The same loads on `hidra-kv` and on etcd.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{bail, ensure, Result};
use hidra_kv::StoreRef;
use hidra_orb::{Call, CallError, Orb, Reference};

use crate::meter::Meter;
use crate::report;

/// So many writes come before a fault, and after it.
const MARGIN: usize = 20;
const WATCHERS: usize = 1000;

pub trait Client {
    /// A call that is under way.
    type Pending;

    fn begin_write(&mut self, key: &str, value: &str) -> Result<Self::Pending>;

    fn begin_read(&mut self, key: &str) -> Result<Self::Pending>;

    /// Waits for a call's answer, which for a read is the value.
    fn finish(&mut self, call: Self::Pending) -> Result<Option<String>>;

    /// Does all that a client must to get a write through a failure.
    fn write_persistently(&mut self, key: &str, value: &str) -> Result<()> {
        self.begin_write(key, value).and_then(|call| self.finish(call)).map(drop)
    }

    /// Starts so many watchers of a key.
    fn watch(&mut self, _key: &str, _watchers: usize) -> Result<()> {
        bail!("this client has no watches")
    }

    /// Waits until each has had its next event.
    fn await_events(&mut self) -> Result<()> {
        bail!("this client has no watches")
    }

    /// Whether the server on this node puts the writes in order.
    fn is_beside_leader(&mut self) -> Result<bool>;
}

#[derive(clap::Args)]
pub struct Args {
    /// Each call is about a random one of so many keys. With one, all writes conflict
    #[arg(long, default_value_t = 1)]
    keys: usize,
    #[arg(long, default_value_t = 64)]
    value_bytes: usize,
    /// How many calls are under way at once, for a rate
    #[arg(long, default_value_t = 64)]
    in_flight: usize,
    load: Load,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Load {
    /// Write each key, and print a line
    Fill,
    /// Microseconds for each write, one at a time
    WriteLatency,
    /// Writes a second
    WriteRate,
    /// Linearizable reads a second
    ReadRate,
    /// Microseconds from the start of a write until the last of 1,000 watchers has its event
    WatchLatency,
    /// Write until the input ends, and print the longest gap in milliseconds
    Gap,
    /// Say whether this node has the leader, once a write has gone through
    Leads,
}

impl Args {
    pub fn run<C: Client>(&self, mut client: C, meter: Meter) -> Result<()> {
        let keys = Vec::from_iter((0..self.keys).map(|number| format!("key{number:06}")));
        let (value, client) = (&"v".repeat(self.value_bytes), &mut client);
        let any_key = || &keys[fastrand::usize(..keys.len())];
        let write = |it: &mut C| it.begin_write(any_key(), value);
        client.write_persistently(&keys[0], value)?;
        match self.load {
            Load::Fill => {
                for some in keys.chunks(self.in_flight) {
                    let calls = Vec::from_iter(some.iter().map(|it| client.begin_write(it, value)));
                    calls.into_iter().try_for_each(|call| client.finish(call?).map(drop))?;
                }
                report(&keys.len())
            }
            Load::WriteLatency => {
                meter.latency(|| write(client).and_then(|call| client.finish(call)).map(drop))
            }
            Load::WriteRate => {
                meter.rate(client, self.in_flight, write, |it, call| it.finish(call).map(drop))
            }
            Load::ReadRate => {
                let check = |it: &mut C, call| {
                    ensure!(it.finish(call)?.as_ref() == Some(value), "a read has the wrong value");
                    Ok(())
                };
                meter.rate(client, self.in_flight, |it| it.begin_read(any_key()), check)
            }
            Load::WatchLatency => {
                client.watch(&keys[0], WATCHERS)?;
                meter.latency(|| {
                    let call = client.begin_write(&keys[0], value)?;
                    client.await_events()?;
                    client.finish(call).map(drop)
                })
            }
            Load::Gap => {
                let gap = longest_gap(|| client.write_persistently(any_key(), value))?;
                report(&[gap.as_secs_f64() * 1e3])
            }
            Load::Leads => report(&client.is_beside_leader()?),
        }
    }
}

fn longest_gap(mut write: impl FnMut() -> Result<()>) -> Result<Duration> {
    let (end, has_ended) = mpsc::channel();
    thread::spawn(move || end.send(io::stdin().lines().count()));
    (0..MARGIN).try_for_each(|_| write())?;
    println!("ready");
    let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
    let before_the_end = std::iter::from_fn(|| has_ended.try_recv().is_err().then_some(0));
    for _ in before_the_end.chain(0..MARGIN) {
        write()?;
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

    fn begin_write(&mut self, key: &str, value: &str) -> Result<KvCall> {
        Ok(KvCall::Write(self.store.put(key, value)))
    }

    fn begin_read(&mut self, key: &str) -> Result<KvCall> {
        Ok(KvCall::Read(self.store.get(key)))
    }

    fn finish(&mut self, call: KvCall) -> Result<Option<String>> {
        Ok(match call {
            KvCall::Write(call) => call.wait().map(|()| None)?,
            KvCall::Read(call) => Some(call.wait()?),
        })
    }

    fn is_beside_leader(&mut self) -> Result<bool> {
        let bindings = self.orb.bindings(Duration::from_secs(30))?;
        Ok(bindings.iter().any(|store| store.address.node == self.orb.address().node))
    }
}

//! Runs one Rust block of the manual, with what its page takes for granted.

use std::time::Duration;

use hidra::{Broadcast, Delivery, Inbox, Port, PortOptions, Wait};
use hidra_orb::{
    atomically, CallError, Error, Host, Orb, Reference, Replicated, Result, Start, Style,
};
use serde::{Deserialize, Serialize};

hidra_orb::include_idl!("listings");

type Outcome = Result<(), Box<dyn std::error::Error>>;

#[derive(Clone, Serialize, Deserialize)]
struct Tally(i64);

impl Counter for Tally {
    fn add(&mut self, amount: i64) -> Result<i64, CallError<counter::AddError>> {
        self.0 += amount;
        Ok(self.0)
    }

    fn value(&self) -> Result<i64> {
        Ok(self.0)
    }
}

impl Account for Tally {
    fn change(&mut self, amount: i64) -> Result<()> {
        self.0 = Some(self.0 + amount).filter(|sum| *sum >= 0).ok_or(Error::failed("overdrawn"))?;
        Ok(())
    }

    fn balance(&mut self) -> Result<i64> {
        Ok(self.0)
    }
}

impl Teller for Tally {
    fn transfer(&mut self, source: AccountRef, target: AccountRef, amount: i64) -> Result<()> {
        include!(concat!(env!("OUT_DIR"), "/transaction.listing"));
        Ok(())
    }
}

fn steps() -> Outcome {
    include!(concat!(env!("OUT_DIR"), "/steps.listing"));
    Ok(())
}

fn ports() -> Outcome {
    include!(concat!(env!("OUT_DIR"), "/ports.listing"));
    Ok(())
}

/// The service that `ports` talks to.
fn echo() -> Outcome {
    let (port, mut inbox) = (Port::open(PortOptions::default().service(7))?, Inbox::default());
    println!("listening");
    loop {
        for delivery in port.receive(&mut inbox, Wait::Forever)? {
            if let Delivery::Message { from, bytes } = delivery {
                port.send(from, bytes, Wait::Forever)?;
            }
        }
    }
}

fn broadcast() -> Outcome {
    include!(concat!(env!("OUT_DIR"), "/broadcast.listing"))
}

#[allow(unused_variables, reason = "the page only shows what the calls return")]
async fn calls(counter: CounterRef) -> Outcome {
    let second = Duration::from_secs(30);
    include!(concat!(env!("OUT_DIR"), "/calls.listing"));
    Ok(())
}

fn small_state(is_first: bool) -> Outcome {
    include!(concat!(env!("OUT_DIR"), "/small_state.listing"));
    Ok(())
}

fn large_state() -> Outcome {
    #[derive(Clone, Serialize, Deserialize)]
    struct Books {
        turnover: u64,
    }
    include!(concat!(env!("OUT_DIR"), "/large_state.listing"));
    let mut books = Books { turnover: 1 };
    books.apply(2);
    println!("{}", Books::restore(books.snapshot()).turnover);
    Ok(())
}

/// The next build of `large_state`'s object.
mod next_build {
    use hidra_orb::Earlier;

    use super::*;

    #[derive(Clone, Serialize, Deserialize)]
    pub struct Books {
        turnover: u64,
        refunds: u64,
    }

    #[derive(Serialize, Deserialize)]
    pub enum Update {
        Transfer(u32),
        Refund(u32),
    }

    macro_rules! books {
        ($($items:tt)*) => {
            impl Replicated for Books {
                type Update = Update;
                type Snapshot = Self;
                fn apply(&mut self, update: Update) {
                    match update {
                        Update::Transfer(amount) => self.turnover += u64::from(amount),
                        Update::Refund(amount) => self.refunds += u64::from(amount),
                    }
                }
                fn snapshot(&self) -> Self { self.clone() }
                fn restore(snapshot: Self) -> Self { snapshot }
                $($items)*
            }
        };
    }
    include!(concat!(env!("OUT_DIR"), "/formats.listing"));

    pub fn formats() -> Outcome {
        let updates = [Update::Transfer(1), Update::Refund(1)];
        println!("{:?}", updates.map(|it| Books::is_readable_in(&it, Books::OLDEST_FORMAT)));
        Ok(())
    }
}

mod timers {
    use std::time::Instant;

    use hidra_orb::{wait_for_update, Draft, Tick, Timers};

    use super::*;

    hidra_orb::include_idl!("room");
    include!(concat!(env!("OUT_DIR"), "/timers.listing"));

    pub fn run(host: &Host) -> Outcome {
        host.replicate_by_updates::<RoomRef, _>("room", Start::create(Booking::default()))?;
        let (room, began) = (Orb::open()?.resolve::<RoomRef>("room")?, Instant::now());
        room.book(300)?;
        println!("{} {}", room.await_free()?, began.elapsed().as_millis() >= 300);
        Ok(())
    }
}

fn style(host: &Host) -> Outcome {
    include!(concat!(env!("OUT_DIR"), "/style.listing"));
    println!("{}", Orb::open()?.resolve::<CounterRef>("counter")?.add(1)?);
    Ok(())
}

/// Makes a transfer, and one whose second call fails.
fn transaction(host: &Host, orb: &Orb) -> Outcome {
    let account = |name| {
        host.replicate::<AccountRef, _>(name, Start::create(Tally(10)))?;
        orb.resolve::<AccountRef>(name)
    };
    let (ada, bo) = (account("ada")?, account("bo")?);
    host.replicate::<TellerRef, _>("teller", Start::create(Tally(0)))?;
    let teller: TellerRef = orb.resolve("teller")?;
    for amount in [3, -20] {
        let is_done = teller.transfer(&ada, &bo, amount).is_ok();
        println!("{is_done} {} {}", ada.balance()?, bo.balance()?);
    }
    Ok(())
}

fn main() -> Outcome {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "steps" => steps(),
        "ports" => ports(),
        "echo" => echo(),
        "broadcast" => broadcast(),
        "calls" => pollster::block_on(calls(Orb::open()?.resolve("counter")?)),
        "first-replica" => small_state(true),
        "next-replica" => small_state(false),
        "large-state" => large_state(),
        "formats" => next_build::formats(),
        "timers" => timers::run(&Host::open()?),
        "style" => style(&Host::open()?),
        "transaction" => transaction(&Host::open()?, &Orb::open()?),
        other => Err(format!("no listing is named {other:?}").into()),
    }
}

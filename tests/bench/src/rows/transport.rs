//! Messages from guest 1 to guest 2. A name that ends in `-native` runs on native guests.

use anyhow::Result;
use hidra_lab::{Builder, Lab, Rule};

use crate::guests::{Guests, MEMORY_MIB};
use crate::row::{Row, Series, Target};
use crate::site::Site;
use crate::turns::{in_turn, Turn};

pub const SMALL: usize = 64;
pub const LARGE: usize = 64 << 10;
pub const BATCH: usize = hidra::MAX_BATCH;
const TURN_MS: u32 = 400;
/// An AES-256 key and its salt.
const TIPC_KEY: &str = "0x000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f20212223";

/// Two guests on which HIDRA, TCP and TIPC are all up.
pub fn boot(name: &str, builder: Builder) -> Result<Guests> {
    let builder = if name.ends_with("-native") { Guests::natively(builder)? } else { builder };
    let guests = Guests::boot(builder.nodes(2))?;
    let enable = "modprobe tipc; tipc bearer enable media eth device eth0";
    guests.0.on_each(|node| guests.0.sh(node, enable))?;
    Ok(guests)
}

/// Likewise, and both HIDRA and TIPC encrypt.
fn boot_keyed(name: &str) -> Result<Guests> {
    let guests = boot(name, Lab::builder().memory_mib(MEMORY_MIB))?;
    let set_key = format!("tipc node set key {TIPC_KEY} algname 'gcm(aes)'");
    guests.0.on_each(|node| guests.0.sh(node, &set_key))?;
    Ok(guests)
}

pub fn round_trips(guests: &Guests, protocol: &str, milliseconds: u32) -> Result<Turn> {
    let echo = guests.serve(2, &format!("hidra-probe stream echo {protocol} {SMALL}"))?;
    let turn = guests.probe(1, &format!("--turn {milliseconds} stream ping {protocol} {SMALL}"))?;
    echo.kill().map(|()| turn)
}

/// Counts messages of `counted` bytes, whatever size they are sent in.
pub fn stream(
    guests: &Guests,
    (protocol, bytes, batch): (&str, usize, usize),
    counted: usize,
    milliseconds: u32,
) -> Result<Turn> {
    let sink = format!("hidra-probe --turn {milliseconds} stream sink {protocol} {counted}");
    let mut sink = guests.serve(2, &sink)?;
    let source = format!("exec hidra-probe stream source {protocol} {bytes} {batch}");
    let source = guests.spawn(1, &source)?;
    let turn = Turn::of(&mut *sink)?;
    source.kill().and(sink.kill()).map(|()| turn)
}

fn megabytes(guests: &Guests, protocol: &str) -> Result<Turn> {
    let turn = stream(guests, (protocol, LARGE, 1), LARGE, TURN_MS)?;
    Ok(Turn { figure: turn.figure * LARGE as f64 / 1e6, ..turn })
}

/// Only the emulated guests have a target.
fn row(name: &str, unit: &str, guests: &Guests, all: Vec<Series>, target: Target) -> Row {
    let mut peers = all;
    let row = Row::new(name, unit, guests.platform(), peers.remove(0)).against(peers, target);
    Row { target: row.target.filter(|_| !name.ends_with("-native")), ..row }
}

pub fn round_trip(name: &str) -> Result<Vec<Row>> {
    let guests = boot(name, Guests::builder())?;
    let contenders = [
        ("HIDRA", "hidra"),
        ("TIPC, a stream", "tipc"),
        ("TIPC, packets", "tipc-packets"),
        ("TCP", "tcp"),
        ("raw socket", "raw"),
    ];
    let [compared @ .., tcp, raw] = in_turn(contenders, |it| round_trips(&guests, it, TURN_MS))?;
    Ok(vec![row(name, "us", &guests, compared.into(), Target::AtMost(1.1)).showing(vec![tcp, raw])])
}

/// Each is given a batch of messages at a time, which a socket takes through `sendmmsg`.
pub fn small_messages(name: &str) -> Result<Vec<Row>> {
    let guests = boot(name, Guests::builder())?;
    let contenders = [
        ("HIDRA", ("hidra", SMALL, BATCH)),
        ("TIPC, a stream", ("tipc", SMALL, BATCH)),
        ("TIPC, packets", ("tipc-packets", SMALL, BATCH)),
        ("TCP", ("tcp", SMALL, BATCH)),
        ("HIDRA, a call for each", ("hidra", SMALL, 1)),
        ("TCP, a call for each", ("tcp", SMALL, 1)),
    ];
    let [compared @ .., singly, tcp_singly] =
        in_turn(contenders, |&it| stream(&guests, it, SMALL, TURN_MS))?;
    let row = row(name, "messages/s", &guests, compared.into(), Target::AtLeast(2.0));
    Ok(vec![row.showing(vec![singly, tcp_singly])])
}

pub fn bulk(name: &str) -> Result<Vec<Row>> {
    let guests = boot(name, Guests::builder())?;
    let contenders = [
        ("HIDRA", "hidra"),
        ("TIPC, a stream", "tipc"),
        ("TIPC, packets", "tipc-packets"),
        ("TCP", "tcp"),
    ];
    let [compared @ .., tcp] = in_turn(contenders, |it| megabytes(&guests, it))?;
    Ok(vec![row(name, "MB/s", &guests, compared.into(), Target::AtLeast(1.2)).showing(vec![tcp])])
}

pub fn bulk_keyed(name: &str) -> Result<Vec<Row>> {
    let guests = boot_keyed(name)?;
    let contenders =
        [("HIDRA", "hidra"), ("TIPC, a stream", "tipc"), ("TIPC, packets", "tipc-packets")];
    let compared = in_turn(contenders, |it| megabytes(&guests, it))?;
    Ok(vec![row(name, "MB/s", &guests, compared.into(), Target::AtLeast(1.2))])
}

pub fn round_trip_keyed(name: &str) -> Result<Vec<Row>> {
    let guests = boot_keyed(name)?;
    let contenders = [("HIDRA", "hidra"), ("TIPC, packets", "tipc-packets")];
    let [hidra, tipc] = in_turn(contenders, |it| round_trips(&guests, it, TURN_MS))?;
    Ok(vec![Row::new(name, "us", guests.platform(), hidra).beside(tipc)])
}

pub fn loss(name: &str) -> Result<Vec<Row>> {
    let guests = boot(name, Guests::builder())?;
    let contenders = [
        ("HIDRA, 1% lost", ("hidra", 1.0)),
        ("HIDRA, none lost", ("hidra", 0.0)),
        ("TIPC, 1% lost", ("tipc", 1.0)),
        ("TCP, 1% lost", ("tcp", 1.0)),
    ];
    let [lossy, clean, others @ ..] = in_turn(contenders, |&(protocol, percent)| {
        guests.0.switch().add_rule_everywhere(Rule::loss(percent))?;
        megabytes(&guests, protocol)
    })?;
    Ok(vec![Row::new(name, "MB/s", guests.platform(), lossy).beside(clean).showing(others.into())])
}

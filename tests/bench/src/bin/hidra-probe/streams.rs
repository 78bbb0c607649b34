//! Round trips and streams.

use anyhow::Result;

use crate::connections::{Connection, Protocol};
use crate::meter::{latencies, Meter};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    role: Role,
    protocol: Protocol,
    /// Each message's size
    bytes: usize,
    /// How many messages one call sends
    #[arg(default_value_t = 1)]
    batch: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    /// Time round trips
    Ping,
    /// Answer them, until it is killed
    Echo,
    /// Send, until it is killed
    Source,
    /// Count the bytes that come in each second
    Sink,
}

pub fn run(&Args { role, protocol, bytes, batch }: &Args) -> Result<()> {
    let is_server = matches!(role, Role::Echo | Role::Sink);
    let mut connection = protocol.open(is_server, matches!(role, Role::Ping | Role::Echo))?;
    let message = Vec::from_iter((0..bytes).map(|place| place as u8));
    match role {
        Role::Ping => report(&latencies(|| {
            connection.send(&message, 1)?;
            receive_whole(&mut *connection, bytes)
        })?),
        Role::Echo => loop {
            receive_whole(&mut *connection, bytes)?;
            connection.send(&message, 1)?;
        },
        Role::Source => loop {
            connection.send(&message, batch)?;
        },
        Role::Sink => {
            let mut meter = Meter::default();
            while meter.add(connection.receive()?) {}
            report(&meter.per_second)
        }
    }
}

fn receive_whole(connection: &mut dyn Connection, mut bytes: usize) -> Result<()> {
    while bytes > 0 {
        bytes -= connection.receive()?;
    }
    Ok(())
}

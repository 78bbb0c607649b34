//! Round trips and streams.

use anyhow::Result;

use crate::connections::{Connection, Protocol};
use crate::meter::Meter;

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
    /// Count the messages that come in each second
    Sink,
}

pub fn run(&Args { role, protocol, bytes, batch }: &Args, mut meter: Meter) -> Result<()> {
    let is_server = matches!(role, Role::Echo | Role::Sink);
    let mut connection = protocol.open(is_server, matches!(role, Role::Ping | Role::Echo))?;
    let message = Vec::from_iter((0..bytes).map(|place| place as u8));
    match role {
        Role::Ping => meter.latency(|| exchange(&mut *connection, &message)),
        Role::Echo => {
            receive_whole(&mut *connection, bytes)?;
            loop {
                exchange(&mut *connection, &message)?;
            }
        }
        Role::Source => loop {
            connection.send(&message, batch)?;
        },
        Role::Sink => {
            while meter.add(connection.receive()? as f64 / bytes as f64) {}
            meter.report()
        }
    }
}

/// Sends a message, and waits for one of the same size.
fn exchange(connection: &mut dyn Connection, message: &[u8]) -> Result<()> {
    let received = connection.send_and_receive(message)?;
    receive_whole(connection, message.len() - received)
}

fn receive_whole(connection: &mut dyn Connection, mut bytes: usize) -> Result<()> {
    while bytes > 0 {
        bytes -= connection.receive()?;
    }
    Ok(())
}

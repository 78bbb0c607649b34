//! `hidractl broadcast`: sends to a group in one order, or prints what that delivers.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use hidra::{Broadcast, Delivery, Wait, MAX_BROADCAST_BYTES};
use serde_json::json;

use crate::output::{printable, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send messages, and wait until all members hold them
    Send {
        /// The group's name, and the messages, whatever they start with [default: each line of stdin]
        #[arg(required = true, trailing_var_arg = true, value_names = ["GROUP", "MESSAGE"], num_args = 1..)]
        words: Vec<String>,
    },
    /// Print the messages, and who joins and leaves
    Listen {
        /// The group's name
        group: String,
        /// End after so many messages
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        count: Option<u64>,
    },
}

pub fn run(command: &Command, format: Format) -> Result<()> {
    match command {
        Command::Send { words } => {
            // Clap takes out a `--` only if it stands before the group.
            let is_separated = std::env::args_os().rev().nth(words.len()) == Some("--".into());
            let messages = match &words[1..] {
                [separator, messages @ ..] if separator == "--" && !is_separated => messages,
                messages => messages,
            };
            send(Broadcast::join(&words[0])?.into(), messages)
        }
        Command::Listen { group, count } => listen(&Broadcast::join(group)?, *count, format),
    }
}

fn send(group: Arc<Broadcast>, messages: &[String]) -> Result<()> {
    // The group would wait for a member that reads nothing.
    let reader = group.clone();
    thread::spawn(move || while reader.receive(Wait::Forever).is_ok() {});
    let sent = match messages {
        [] => send_lines(&group),
        _ => messages.iter().try_for_each(|it| Ok(group.send(it.as_bytes(), Wait::Forever)?)),
    };
    // Those before a bad one are not lost.
    let flushed = group.flush(Wait::Forever);
    group.leave();
    sent.and(flushed.map_err(Into::into))
}

fn send_lines(group: &Broadcast) -> Result<()> {
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    for number in 1u64.. {
        line.clear();
        let mut limited = (&mut input).take((MAX_BROADCAST_BYTES + "\r\n".len()) as u64);
        if limited.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        group.send(text, Wait::Forever).with_context(|| format!("line {number}"))?;
    }
    Ok(())
}

fn listen(group: &Broadcast, mut count: Option<u64>, format: Format) -> Result<()> {
    loop {
        for delivery in group.receive(Wait::Forever)?.iter() {
            let (value, text) = match delivery {
                Delivery::Message { from, bytes } => {
                    count = count.map(|count| count - 1);
                    let text = String::from_utf8_lossy(bytes);
                    let value = json!({ "kind": "message", "address": from, "text": text });
                    (value, format!("{from}: {}", printable(&text)))
                }
                Delivery::Joined { address, stamp, .. } => {
                    let value = json!({ "kind": "joined", "address": address, "stamp": stamp });
                    (value, format!("{address} joined"))
                }
                Delivery::Left { address, stamp, reason, .. } => {
                    let value = json!({ "kind": "left", "address": address, "stamp": stamp, "reason": reason });
                    (value, format!("{address} left: {reason}"))
                }
                _ => continue,
            };
            format.stream(&value, || text)?;
            if count == Some(0) {
                return Ok(());
            }
        }
    }
}

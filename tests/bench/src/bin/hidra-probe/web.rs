//! A client of a web server whose page is its machine's name.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// A request that goes to a dead machine is never answered. So several clients take turns, and each waits
/// only until its next.
const CLIENTS: u32 = 10;
const PERIOD: Duration = Duration::from_millis(4);

fn fetch(address: SocketAddr) -> Option<String> {
    let (mut stream, mut page) =
        (TcpStream::connect_timeout(&address, PERIOD * CLIENTS).ok()?, String::new());
    stream.set_read_timeout(Some(PERIOD * CLIENTS)).ok()?;
    stream
        .write_all(b"GET / HTTP/1.0\r\n\r\n")
        .and_then(|()| stream.read_to_string(&mut page))
        .ok()?;
    Some(page.split_once("\r\n\r\n")?.1.trim().into())
}

/// Whenever another machine answers, it prints that one's name and the milliseconds without an answer.
pub fn follow(address: SocketAddr) -> Result<()> {
    let ((answered, answers), began) = (mpsc::channel(), Instant::now());
    for client in 0..CLIENTS {
        let answered = answered.clone();
        thread::spawn(move || {
            for turn in (client..).step_by(CLIENTS as usize) {
                let Some(pause) =
                    (began + PERIOD * (turn + 1)).checked_duration_since(Instant::now())
                else {
                    continue;
                };
                thread::sleep(pause.saturating_sub(PERIOD));
                fetch(address)
                    .into_iter()
                    .for_each(|name| _ = answered.send((name, Instant::now())));
            }
        });
    }
    let mut last = (String::new(), began);
    for (name, time) in answers {
        if name != last.0 {
            println!("{name} {}", time.saturating_duration_since(last.1).as_secs_f64() * 1e3);
        }
        last = (name, time);
    }
    Ok(())
}

//! As much HTTP as a scraper needs: one page, one client at a time, each within a bounded time.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};

const MAX_REQUEST_BYTES: usize = 8 << 10;
/// For a client to send its request, and again to take the answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// Serves what `page` returns at `/metrics`, for ever.
pub fn serve(address: SocketAddr, page: impl Fn() -> Result<String>) -> Result<()> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    note!("serving http://{}/metrics", listener.local_addr()?);
    loop {
        match listener.accept() {
            // One client's failure is no concern of the next.
            Ok((client, _)) => _ = answer(client, &page),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error).context("cannot accept a connection"),
        }
    }
}

fn answer(mut client: TcpStream, page: impl Fn() -> Result<String>) -> Result<()> {
    let request = read_request(&mut client)?;
    let is_metrics = request.split([' ', '?']).take(2).eq(["GET", "/metrics"]);
    let (status, text) = match is_metrics.then(page) {
        Some(Ok(text)) => ("200 OK", text),
        Some(Err(error)) => ("503 Service Unavailable", format!("{error:#}\n")),
        None => ("404 Not Found", "The metrics are at /metrics\n".into()),
    };
    let (format, length) = (prometheus::TEXT_FORMAT, text.len());
    let head = format!("HTTP/1.0 {status}\r\nContent-Type: {format}\r\nContent-Length: {length}");
    client.set_write_timeout(Some(PATIENCE))?;
    Ok(client.write_all(format!("{head}\r\n\r\n{text}").as_bytes())?)
}

fn read_request(client: &mut TcpStream) -> Result<String> {
    let (deadline, mut bytes, mut length) = (Instant::now() + PATIENCE, [0; MAX_REQUEST_BYTES], 0);
    while !bytes[..length].windows(4).any(|it| it == b"\r\n\r\n") {
        // A timeout of zero is an error.
        client.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let more = client.read(&mut bytes[length..])?;
        ensure!(more > 0, "the request is cut short, or too long");
        length += more;
    }
    Ok(String::from_utf8_lossy(&bytes[..length]).into())
}

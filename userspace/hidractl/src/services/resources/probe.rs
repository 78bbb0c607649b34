//! Checks that ask a server, or run a command.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::{ensure, Context, Result};
use serde::{Deserialize, Serialize};

use super::program::{logging, Program};

#[derive(Clone, Serialize, Deserialize)]
pub enum Probe {
    Tcp(SocketAddr),
    Http(String),
    Command(Program),
}

impl Probe {
    pub fn tcp(text: String) -> Result<Self, &'static str> {
        text.parse().map(Self::Tcp).or(Err("write an IP address and a port, like 127.0.0.1:5432"))
    }

    pub fn http(text: String) -> Result<Self, &'static str> {
        let is_valid =
            text.parse().is_ok_and(|it: ureq::http::Uri| it.scheme_str() == Some("http"));
        is_valid
            .then_some(Self::Http(text))
            .ok_or("write a URL like http://127.0.0.1/; for https, have `command` run curl")
    }

    /// The holder kills a check that takes too long.
    pub fn run(&self) -> Result<()> {
        match self {
            Self::Tcp(address) => TcpStream::connect(address).map(drop).context(*address),
            Self::Http(url) => {
                // A redirection counts as an answer, since it may lead to another server.
                let request = ureq::get(url).config().proxy(None).max_redirects(0).build();
                request.call().map(drop).context("the request failed")
            }
            Self::Command(Program { words, .. }) => {
                let status = logging(Command::new(&words[0]).args(&words[1..])).status();
                let status = status.with_context(|| format!("cannot run {}", words[0]))?;
                ensure!(status.success(), "{} ended with {status}", words[0]);
                Ok(())
            }
        }
    }
}

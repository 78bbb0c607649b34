//! Guests with the module and the peers. They are emulated, unless a row asks for native ones.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use hidra_lab::{Backend, Builder, Lab, Line, Process, Signal};

use crate::row::Platform;
use crate::site::{Program, Site, PATIENCE};

/// etcd sets aside 128 MiB for its log.
pub const MEMORY_MIB: u32 = 1024;

pub struct Guests(pub Lab);

impl Guests {
    /// The peers protect nothing by default, so HIDRA has no key either.
    pub fn builder() -> Builder {
        Lab::builder().memory_mib(MEMORY_MIB).insecure()
    }

    pub fn natively(builder: Builder) -> Result<Builder> {
        Ok(builder.image(std::env::var("HIDRA_BENCH_NATIVE_IMAGE").context("run `make bench`")?))
    }

    pub fn boot(builder: Builder) -> Result<Self> {
        let guests = Self(builder.boot()?);
        guests.0.on_each(|node| {
            let script = format!(
                "ip address add {}/24 dev eth0
                mkdir /dev/shm /var/lib/corosync
                mount -t tmpfs tmpfs /dev/shm",
                guests.address(node)
            );
            guests.0.sh(node, &script)
        })?;
        Ok(guests)
    }
}

impl Site for Guests {
    fn platform(&self) -> Platform {
        match self.0.backend() {
            Backend::Emulated => Platform::Emulated,
            Backend::Native => Platform::Native,
        }
    }

    fn size(&self) -> usize {
        self.0.nodes().count()
    }

    fn address(&self, node: usize) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, node as u8)
    }

    fn spawn(&self, node: usize, script: &str) -> Result<Box<dyn Program>> {
        let script = format!("export HIDRA_DATA_DIR=$PWD/{node}.objects\n{script}");
        Ok(Box::new(self.0.spawn(node, &["sh", "-ec", &script])?))
    }
}

impl Program for Process {
    fn next_line(&mut self) -> Result<Line> {
        Ok(Process::next_line(self, PATIENCE)?)
    }

    fn write_line(&mut self) -> Result<()> {
        Ok(Process::write_line(self, "")?)
    }

    fn end_input(&mut self) {
        self.stdin = None;
    }

    fn kill(self: Box<Self>) -> Result<()> {
        self.signal(Signal::SIGKILL);
        Ok(self.wait(PATIENCE).map(drop)?)
    }
}

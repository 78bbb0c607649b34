//! `hidra-traffic receive`: verifies every stream that arrives.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Instant;
use std::{io, process, thread};

use anyhow::Result;
use hidra::{Delivery, Error, Inbox, Port, Wait};

use crate::verifier::Verifier;
use crate::{fail, is_absence, SharedArgs, RETRY};

const INBOX_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    shared: SharedArgs,
    /// Open a new port whenever this node has been out of the view
    #[arg(long)]
    persist: bool,
    /// Receive again if the kernel could not reach the buffer, which must lose nothing
    #[arg(long)]
    retry_faults: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let verifier = Mutex::new(Verifier::new(args.shared.sizes));
    let mut port = open(args)?;
    thread::scope(|scope| {
        scope.spawn(|| loop {
            let Err(error) = verify(args, &port, &verifier);
            if !(args.persist && error.downcast_ref().is_some_and(is_absence)) {
                fail(&error);
            }
            port = open(args).unwrap_or_else(|error| fail(&error));
        });
        // The first report comes unasked, to say that the port is open.
        for _ in [Ok(String::new())].into_iter().chain(io::stdin().lines()) {
            println!("{}", serde_json::json!(verifier.lock().unwrap().streams()));
        }
        process::exit(0)
    })
}

fn open(args: &Args) -> Result<Port> {
    loop {
        match args.shared.listen() {
            Err(error) if args.persist && is_absence(&error) => thread::sleep(RETRY),
            opened => return Ok(opened?),
        }
    }
}

fn verify(args: &Args, port: &Port, verifier: &Mutex<Verifier>) -> Result<Infallible> {
    let (node, mut inbox) = (port.address().node, Inbox::with_capacity(INBOX_BYTES));
    let mut newcomers = Vec::new();
    loop {
        let deliveries = match port.receive(&mut inbox, Wait::Forever) {
            Err(Error::BadPointer) if args.retry_faults => continue,
            received => received?,
        };
        let (now, mut verifier) = (Instant::now(), verifier.lock().unwrap());
        for delivery in deliveries {
            match delivery {
                Delivery::Message { from, bytes } => {
                    newcomers.extend(verifier.message(from, node, bytes, now)?.then_some(from));
                }
                Delivery::Gone { address, reason } => verifier.gone(address, reason)?,
                _ => {}
            }
        }
        drop(verifier);
        for sender in newcomers.drain(..) {
            match port.watch(sender, Wait::Forever) {
                // A short stream may be over already.
                Err(error) if is_absence(&error) => {}
                watched => watched?,
            }
        }
    }
}

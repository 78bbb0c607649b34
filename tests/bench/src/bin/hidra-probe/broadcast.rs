//! A member that sends to its group as fast as it may. `programs/cpg.c` does the same on Corosync.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use hidra::{Broadcast, BroadcastOptions, Delivery, Wait};

use crate::meter::Meter;

const MEMBERS: usize = 3;
const MESSAGE: [u8; 64] = [0; 64];

/// Reports how many messages a second it delivers once all have joined, and goes on until it is killed.
pub fn flood(mut meter: Meter) -> Result<()> {
    let options = BroadcastOptions::default().patience(Duration::from_secs(60));
    let group = Arc::new(Broadcast::join_with("bench", options)?);
    let count = |is_wanted: fn(&Delivery) -> bool| {
        anyhow::Ok(group.receive(Wait::Forever)?.iter().filter(is_wanted).count())
    };
    let mut members = 0;
    while members < MEMBERS {
        members += count(|it| matches!(it, Delivery::Joined { .. }))?;
    }

    let sender = group.clone();
    thread::spawn(move || while sender.send(&MESSAGE, Wait::Forever).is_ok() {});
    let messages = || count(|it| matches!(it, Delivery::Message { .. }));
    while meter.add(messages()? as f64) {}
    meter.report()?;
    loop {
        messages()?;
    }
}

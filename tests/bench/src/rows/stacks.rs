//! The same clients on `hidra-corosync` and on Corosync.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use hidra_guest_tests::corosync::{Pacemaker, Stack, ADDRESS};
use hidra_guest_tests::{services, Cluster, Timing};
use hidra_lab::{until, Error, Process, Signal, State};

use super::broadcast::{best_of, take_turn, COROSYNCS, TURN_MS};
use crate::guests::Guests;
use crate::row::{Platform, Row, Series, Target};
use crate::site::{NODES, PATIENCE};
use crate::turns::in_turn;

const FAULTS: usize = 7;

/// The two cannot listen side by side, so each turn has new daemons.
pub fn cpg_rate(name: &str) -> Result<Vec<Row>> {
    let guests = Guests::boot(Guests::builder())?;
    let [ours, theirs] =
        [best_of(&guests, &[("HIDRA", Stack::Hidra)])?, best_of(&guests, &COROSYNCS)?];
    let [hidra, corosync] = in_turn([(&*ours.label, &ours), (&*theirs.label, &theirs)], |best| {
        let daemons = best.stack.start_all(&guests.0)?;
        let turn = take_turn(&guests, &format!("cpg {TURN_MS} {}", best.window))?;
        end(daemons).map(|()| turn)
    })?;
    let row = Row::new(name, "messages/s", Platform::Emulated, hidra);
    Ok(vec![row.against(vec![corosync], Target::AtLeast(2.0))])
}

pub fn end(daemons: Vec<Process>) -> Result<()> {
    daemons.iter().for_each(|it| it.signal(Signal::SIGKILL));
    daemons.into_iter().try_for_each(|it| Ok(it.wait(PATIENCE).map(drop)?))
}

pub fn pacemaker_failover(name: &str) -> Result<Vec<Row>> {
    let hidra = Series::new("HIDRA", failovers(Stack::Hidra)?);
    let corosync = Series::new("Corosync", failovers(Stack::Corosync("", ""))?);
    Ok(vec![
        Row::new(name, "ms", Platform::Native, hidra).against(vec![corosync], Target::AtMost(0.25))
    ])
}

fn failovers(stack: Stack) -> Result<Vec<f64>> {
    let cluster = Cluster::boot(Guests::natively(services::debian_lab())?, Timing::Default)?;
    let (lab, mut pacemaker) = (cluster.lab(), Pacemaker::start(&cluster, stack)?);
    let (mut holder, mut times) = (pacemaker.await_calm()?, Vec::new());
    for turn in 0..FAULTS {
        let others = Vec::from_iter(NODES.into_iter().filter(|&it| it != holder));
        let monitors = others.iter().map(|&id| lab.spawn(id, &["ip", "-o", "monitor", "address"]));
        let mut monitors = monitors.collect::<Result<Vec<_>, _>>()?;
        // The faults fall at all phases of a heartbeat and of the token.
        sleep(Duration::from_millis(2_000 + (turn * 1_000 / FAULTS) as u64));
        let cut = Instant::now();
        cluster.partition(&[&[holder], &others])?;
        times.push((await_address(&mut monitors)? - cut).as_secs_f64() * 1e3);
        until("the fencing", || Ok(lab.state(holder)? == State::Stopped))?;
        holder = pacemaker.restore(holder)?;
    }
    Ok(times)
}

fn await_address(monitors: &mut [Process]) -> Result<Instant> {
    let began = Instant::now();
    loop {
        for monitor in &mut *monitors {
            match monitor.next_line(Duration::from_millis(50)) {
                Ok(line) if line.text.contains(ADDRESS) => return Ok(line.arrived),
                Err(Error::Timeout { .. }) if began.elapsed() < PATIENCE => {}
                other => _ = other?,
            }
        }
    }
}

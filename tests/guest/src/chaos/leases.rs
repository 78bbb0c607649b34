//! Clients that hold a key by a lease for a while, and then watch it expire.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use hidra_lab::until;

use crate::api::API_BATCH;
use crate::chaos::load::Load;
use crate::chaos::session::{Outcome, Session};
use crate::Node;

const TTL: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(400);

/// One lease, by the host's clock.
#[derive(Debug)]
pub struct Holding {
    pub id: u64,
    /// When the last grant or renewal that succeeded was asked for.
    pub renewed: Instant,
    /// When the client heard that the lease or its key was gone.
    pub gone: Option<Instant>,
}

pub fn run(node: Node, load: &Load, mut random: fastrand::Rng) -> Vec<Holding> {
    let (mut holdings, mut session) = (Vec::new(), Session::new(node, API_BATCH));
    while load.goes_on() {
        let mut holding = Holding { id: load.next_number(), renewed: Instant::now(), gone: None };
        let id = holding.id;
        if session.ask(&format!("lease {id} {}", TTL.as_secs())) != Outcome::Answered("ok".into()) {
            continue;
        }
        let mut renewals = random.u32(..30);
        while holding.gone.is_none() && load.goes_on() {
            let (asked, verb) =
                (Instant::now(), if renewals > 0 { "renew " } else { "get leased-" });
            match session.ask(&format!("{verb}{id}")) {
                Outcome::Answered(answer) if answer.starts_with("no") => {
                    holding.gone = Some(Instant::now())
                }
                Outcome::Answered(_) if renewals > 0 => {
                    (holding.renewed, renewals) = (asked, renewals - 1)
                }
                _ => {}
            }
            thread::sleep(PAUSE);
        }
        holdings.push(holding);
    }
    holdings
}

/// Returns how many were seen to expire.
pub fn check(holdings: &[Holding]) -> Result<usize> {
    for holding in holdings {
        ensure!(
            holding.gone.is_none_or(|gone| gone >= holding.renewed + TTL),
            "a lease expired early: {holding:?}"
        );
    }
    Ok(holdings.iter().filter(|it| it.gone.is_some()).count())
}

/// Nobody renews them any more, so all must end, and take their keys with them.
pub fn await_last(node: Node) -> Result<()> {
    let mut session = Session::new(node, API_BATCH);
    until("the last leases to expire", || Ok(session.read("leases")? == "ok 0 0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_early_expiry_is_noticed() {
        let renewed = Instant::now();
        let after = |time| check(&[Holding { id: 1, renewed, gone: Some(renewed + time) }]).ok();
        assert_eq!((after(TTL), after(TTL - PAUSE)), (Some(1), None));
    }
}

//! The store's clients.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use anyhow::Result;

use crate::api::API_BATCH;
use crate::chaos::history::{Operation, Request};
use crate::chaos::load::Load;
use crate::chaos::session::{Outcome, Session};
use crate::Node;

/// Both answer the same lines, about the same keys.
pub const CLIENTS: [&str; 2] = ["hidra-kv batch", API_BATCH];
/// Only answers count, so the key that was written just before a fault is used again after it.
const ANSWERS_PER_KEY: u64 = 16;

pub fn run(node: Node, client: &str, load: &Load, mut random: fastrand::Rng) -> Vec<Operation> {
    let (mut history, mut session, mut last_seen) = (Vec::new(), Session::new(node, client), 0);
    while load.goes_on() {
        let key = load.answered.load(SeqCst) / ANSWERS_PER_KEY;
        let fresh = 1000 * load.next_number() as i64;
        let requests = [
            Request::Get,
            Request::Get,
            Request::Put(fresh),
            // etcd's API cannot add in one request.
            if client == API_BATCH { Request::Cas(last_seen, fresh) } else { Request::Add(1) },
            Request::Cas(last_seen, fresh),
        ];
        let (request, began) = (requests[random.usize(..requests.len())], Instant::now());
        let is_read = matches!(request, Request::Get);
        match session.ask(&request.line(key)) {
            Outcome::Answered(answer) => {
                let ended = Instant::now();
                load.answered.fetch_add(1, SeqCst);
                load.written.fetch_add(u64::from(!is_read), SeqCst);
                last_seen =
                    answer.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap_or(fresh);
                history.push(Operation { key, request, began, end: Some((ended, answer)) });
            }
            Outcome::Unknown if !is_read => {
                history.push(Operation { key, request, began, end: None });
            }
            Outcome::Unknown | Outcome::DidNotRun => {}
        }
    }
    history
}

/// Adds a last read of every key, so that no write can be lost unseen after its key was left.
pub fn read_back(node: Node, history: &mut Vec<Operation>) -> Result<()> {
    let mut session = Session::new(node, CLIENTS[0]);
    for key in BTreeSet::from_iter(history.iter().map(|operation| operation.key)) {
        let (request, began) = (Request::Get, Instant::now());
        let answer = session.read(&request.line(key))?;
        history.push(Operation { key, request, began, end: Some((Instant::now(), answer)) });
    }
    Ok(())
}

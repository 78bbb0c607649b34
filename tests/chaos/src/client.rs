//! A client on one guest. The host sends it each request, so that one clock times them all.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use hidra_guest_tests::{Node, PATIENCE};
use hidra_lab::Process;

use crate::history::{Operation, Request};

const OPERATIONS_PER_KEY: u64 = 20;
/// A client that cannot reach the store leaves the processor to those that can.
const REST: Duration = Duration::from_millis(100);

/// What all clients share.
#[derive(Default)]
pub struct Load {
    pub is_over: AtomicBool,
    pub answered: AtomicU64,
    pub written: AtomicU64,
    begun: AtomicU64,
}

pub fn run(node: Node, load: &Load, mut dice: fastrand::Rng) -> Vec<Operation> {
    let (mut history, mut process, mut last_seen) = (Vec::new(), None, 0);
    while !load.is_over.load(SeqCst) {
        let Some(mut batch) = process.take().or_else(|| node.spawn("exec hidra-kv batch").ok())
        else {
            thread::sleep(REST);
            continue;
        };
        let number = load.begun.fetch_add(1, SeqCst);
        let (key, fresh) = (number / OPERATIONS_PER_KEY, 1000 * number as i64);
        let requests = [
            Request::Get,
            Request::Get,
            Request::Put(fresh),
            Request::Add(1),
            Request::Cas(last_seen, fresh),
        ];
        let (request, began) = (requests[dice.usize(..requests.len())], Instant::now());
        let answer = ask(&mut batch, &request.line(key));
        process = answer.is_some().then_some(batch);
        let is_read = matches!(request, Request::Get);
        match answer {
            Some(answer) if !answer.starts_with("error") => {
                load.answered.fetch_add(1, SeqCst);
                load.written.fetch_add(u64::from(!is_read), SeqCst);
                last_seen =
                    answer.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap_or(fresh);
                history.push(Operation {
                    key,
                    request,
                    began,
                    end: Some((Instant::now(), answer)),
                });
            }
            Some(error) if error.ends_with("(the call did not run)") => thread::sleep(REST),
            _ => history.extend((!is_read).then_some(Operation { key, request, began, end: None })),
        }
    }
    history
}

fn ask(batch: &mut Process, line: &str) -> Option<String> {
    batch.stdin.as_mut()?.write_all(line.as_bytes()).ok()?;
    batch.next_line(PATIENCE).ok().map(|line| line.text)
}

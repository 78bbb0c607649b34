//! In the demo, a client counts through a replicated object, whose coordinator dies.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use hidra_lab::{Lab, Process};

use crate::demo::{show, PATIENCE};

const COORDINATOR: usize = 1;
const CLIENT: usize = 3;
/// So many calls are made before the power is cut, and again after the new view.
const CALLS: u64 = 200;

#[derive(Default)]
struct Count {
    last: u64,
    /// The calls since then whose outcome the client could not learn.
    unknown: u64,
    last_arrival: Option<Instant>,
    /// The longest wait for a number, and that number.
    pause: (Duration, u64),
}

pub fn run(lab: &Lab) -> Result<()> {
    let serve = |node| {
        let command =
            if node == COORDINATOR { "hidra-kv serve --create" } else { "hidra-kv serve" };
        say!("      node{node}# {command} &");
        let mut server = lab.spawn(node, &Vec::from_iter(command.split(' ')))?;
        anyhow::Ok(server.next_line(PATIENCE).map(|_| server)?)
    };
    let _servers = lab.nodes().map(serve).collect::<Result<Vec<_>>>()?;
    show(lab, CLIENT, "hidractl objects --timeout 30")?;

    let command = "yes add counter 1 | hidra-kv batch";
    say!("\n      node{CLIENT}# {command}\n");
    let (mut client, mut count) = (lab.spawn(CLIENT, &["sh", "-c", command])?, Count::default());
    count.follow(&mut client, |last| last >= CALLS)?;
    say!(
        "      It has counted to {}. Cutting the power of node {COORDINATOR}, which coordinates.",
        count.last
    );
    count.pause = Default::default();
    thread::scope(|scope| {
        let failure = scope
            .spawn(|| lab.kill(COORDINATOR).and_then(|()| lab.wait_for_members(2, 2, PATIENCE)));
        count.follow(&mut client, |_| failure.is_finished())?;
        anyhow::Ok(failure.join().expect("it does not panic")?)
    })?;
    let goal = count.last + CALLS;
    count.follow(&mut client, |last| last >= goal)?;
    drop(client);

    let (pause, next) = count.pause;
    say!("      It has counted on to {}: nothing lost, and nothing twice.", count.last);
    say!(
        "      The longest pause was {} ms, between {} and {next}. (Emulated.)",
        pause.as_millis(),
        next - 1
    );
    show(lab, CLIENT, "hidractl objects --timeout 30")
}

impl Count {
    fn follow(&mut self, client: &mut Process, is_enough: impl Fn(u64) -> bool) -> Result<()> {
        let mut progress = Instant::now();
        while !is_enough(self.last) {
            let line = client.next_line(PATIENCE)?;
            // A stalled host can get the client's own node excluded.
            let Some(number) = line.text.strip_prefix("ok ") else {
                ensure!(progress.elapsed() < PATIENCE, "the client gets only: {}", line.text);
                self.unknown += u64::from(!line.text.ends_with("did not run)"));
                continue;
            };
            let (number, possible) =
                (number.parse()?, self.last + 1..=self.last + 1 + self.unknown);
            ensure!(possible.contains(&number), "{number} came after {}", self.last);
            let waited = self.last_arrival.replace(line.arrived).map(|it| line.arrived - it);
            self.pause = self.pause.max((waited.unwrap_or_default(), number));
            (self.last, self.unknown, progress) = (number, 0, line.arrived);
        }
        Ok(())
    }
}

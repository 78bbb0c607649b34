//! Calls that share a message, and servants that run as calls arrive.

use std::time::Duration;

use hidra_orb_core::{Completion, ErrorKind};
use hidra_sim::orb::replicas::{Object, Replicas, BANK, GET, LEDGER, SWAP};
use hidra_sim::MS;

use super::{failure, Scenario, CLIENT};

const LONG: Duration = Duration::from_secs(30);

impl Scenario {
    fn nonblocking() -> Self {
        let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4, 6]);
        replicas.nonblocking = (0..7).collect();
        let mut scenario = Self::with(replicas);
        scenario.ask(CLIENT, LEDGER, SWAP).unwrap();
        scenario
    }

    /// One flush follows them all.
    fn call_together(&mut self, call: (Object, usize), timeouts: &[Duration]) -> Vec<u64> {
        self.act(CLIENT, |it, world, process| {
            timeouts.iter().map(|&timeout| it.call(world, process, call, false, timeout)).collect()
        })
    }

    pub(super) fn messages_of(&self, slot: usize) -> [u64; 2] {
        let counters = self.world.counters(self.node(slot));
        [counters.messages_sent, counters.messages_received]
    }
}

#[test]
fn a_batch_of_writes_runs_as_it_arrives_and_takes_one_message_each_way() {
    let mut scenario = Scenario::nonblocking();
    let ([sent, received], inline) =
        (scenario.messages_of(CLIENT), scenario.workload.inline_executions);
    for serial in scenario.call_together((LEDGER, SWAP), &[LONG; 50]) {
        scenario.outcome(serial).unwrap();
    }
    assert_eq!(scenario.messages_of(CLIENT), [sent + 1, received + 1]);
    assert_eq!(scenario.workload.inline_executions, inline + 50);
    scenario.end();
}

#[test]
fn a_batch_whose_serializer_dies_takes_effect_once() {
    let mut scenario = Scenario::nonblocking();
    let serializer = scenario.status(3, LEDGER).replicas[0].node as usize - 1;
    scenario.block(&[(serializer, CLIENT)]);
    let serials = scenario.call_together((LEDGER, SWAP), &[LONG; 20]);
    scenario.run_for(20 * MS);
    scenario.lose(&[serializer]);
    for serial in serials {
        scenario.outcome(serial).unwrap();
        assert_eq!(scenario.executions(serial).len(), 1);
    }
    scenario.restart(serializer);
    scenario.end();
}

#[test]
fn a_call_that_runs_out_in_a_batch_that_has_not_left_does_not_run_and_costs_the_others_nothing() {
    let mut scenario = Scenario::new();
    scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.run_for(1_000 * MS);
    // The first batch uses up an idle flow's credit, and no more is granted.
    scenario.block(&[(0, CLIENT)]);
    scenario.call_together((BANK, SWAP), &[LONG; 200]);
    let mut timeouts = [LONG; 300];
    timeouts[100] = Duration::from_millis(10);
    let serials = scenario.call_together((BANK, SWAP), &timeouts);
    assert_eq!(
        failure(scenario.outcome(serials[100])),
        (ErrorKind::TimedOut, Completion::DidNotRun)
    );
    scenario.world.network.heal();
    for &serial in serials.iter().filter(|&&it| it != serials[100]) {
        scenario.outcome(serial).unwrap();
    }
    let ran = scenario.workload.executions.iter().map(|it| it.1.serial).skip(201);
    assert!(ran.eq(serials.iter().copied().filter(|&it| it != serials[100])));
    scenario.end();
}

#[test]
fn a_read_asks_one_other_replica_and_does_not_wait_for_one_that_stands_still() {
    let mut scenario = Scenario::new();
    for stopped in [1, 2, 1] {
        scenario.stop(stopped, 50 * MS);
        let began = scenario.world.now();
        scenario.ask(0, BANK, GET).unwrap();
        assert!(scenario.world.now() - began < 20 * MS);
        scenario.run_for(60 * MS);
    }
    let before = [1, 2].map(|slot| scenario.messages_of(slot)[1]);
    scenario.ask(0, BANK, GET).unwrap();
    assert_eq!([1, 2].map(|slot| scenario.messages_of(slot)[1]), [before[0], before[1] + 1]);
    scenario.end();
}

#[test]
fn the_calls_of_a_node_that_is_cut_off_fail_long_before_their_deadlines() {
    let mut scenario = Scenario::new();
    scenario.isolate(&[CLIENT]);
    let began = scenario.world.now();
    assert_eq!(failure(scenario.ask(CLIENT, BANK, SWAP)).0, ErrorKind::NoQuorum);
    assert!(scenario.world.now() - began < 3_000 * MS);
    scenario.end();
}

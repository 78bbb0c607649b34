//! Reads that wait for an update.

use std::time::Duration;

use hidra_sim::orb::replicas::{BANK, GET, SWAP};
use hidra_sim::orb::Slot;
use hidra_sim::MS;

use super::{Scenario, CLIENT, OTHER_CLIENT};

impl Scenario {
    fn read_patiently(&mut self, slot: Slot, patience: Duration) -> u64 {
        let serial = self.workload.next_serial();
        self.workload.waiting.insert(serial, (patience, None));
        self.call(slot, BANK, GET);
        self.await_execution(serial, 1);
        serial
    }
}

#[test]
fn a_waiting_read_sends_nothing_and_tells_of_the_next_write_once_that_is_committed() {
    let mut scenario = Scenario::new();
    let read = scenario.read_patiently(1, Duration::from_secs(5));
    scenario.run_for(200 * MS);
    let sent = scenario.messages_of(1);
    scenario.run_for(1_000 * MS);
    assert!(!scenario.is_over(read) && scenario.messages_of(1) == sent);

    scenario.block(&[(0, 2)]);
    let write = scenario.call(CLIENT, BANK, SWAP);
    scenario.await_execution(read, 2);
    scenario.run_for(20 * MS);
    assert!(!scenario.is_over(read));
    scenario.world.network.heal();
    let (began, before) = (scenario.world.now(), scenario.outcome(write).unwrap().seen);
    assert_ne!(scenario.outcome(read).unwrap().seen, before);
    assert!(scenario.world.now() - began < 1_000 * MS);
    scenario.end();
}

#[test]
fn a_waiting_read_is_answered_when_its_patience_or_the_limit_is_over() {
    let mut scenario = Scenario::new();
    for (patience_ms, expected_ms) in [(300, 300), (3_600_000, 10_000)] {
        let began = scenario.world.now();
        let read = scenario.read_patiently(CLIENT, Duration::from_millis(patience_ms));
        scenario.run_for(expected_ms * MS * 9 / 10);
        assert!(!scenario.is_over(read));
        scenario.outcome(read).unwrap();
        assert!(scenario.world.now() - began < expected_ms * MS * 11 / 10);
    }
    scenario.end();
}

#[test]
fn a_waiting_read_moves_on_when_its_replica_dies() {
    let mut scenario = Scenario::new();
    let read = scenario.read_patiently(CLIENT, Duration::from_secs(5));
    let slot = scenario.executions(read)[0].0;
    scenario.kill(slot);
    scenario.await_execution(read, 2);
    scenario.run_for(500 * MS);
    assert!(!scenario.is_over(read));
    let before = scenario.ask(OTHER_CLIENT, BANK, SWAP).unwrap().seen;
    assert_ne!(scenario.outcome(read).unwrap().seen, before);
    scenario.spawn(slot);
    scenario.end();
}

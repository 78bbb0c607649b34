//! A short run, with each kind of fault once.

use hidra_guest_tests::chaos::Plan;

#[test]
fn the_store_and_the_bank_are_right_under_each_kind_of_fault() -> anyhow::Result<()> {
    hidra_guest_tests::chaos::run(
        1,
        &Plan { operations: 500, faults: 7, power_cuts: 2, sabotage: None },
    )
}

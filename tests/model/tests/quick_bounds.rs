//! The bounds that are small enough for every run of the tests.

#[test]
fn the_guarantees_hold_and_the_goals_are_reached() {
    for bound in hidra_model::quick() {
        if let Err(failure) = bound.check() {
            panic!("{}: {failure}", bound.name());
        }
    }
}

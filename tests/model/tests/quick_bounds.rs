//! The bounds that are small enough for every run of the tests.

#[test]
fn the_guarantees_hold_and_the_landmarks_are_reached() {
    for scenario in hidra_model::QUICK {
        if let Err(failure) = hidra_model::check(scenario) {
            panic!("{}: {failure}", scenario.name);
        }
    }
}

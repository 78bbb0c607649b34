//! Each target on its seeds, and on random changes to them, without libFuzzer.

use fastrand::Rng;
use hidra_fuzz::{Outcomes, TARGETS};

fn exercise(name: &str, rounds: usize) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let (mut rng, mut outcomes) = (Rng::with_seed(0), Outcomes::default());
    for seed in (target.seeds)() {
        let mut input = seed.clone();
        for _ in 0..rounds {
            outcomes += (target.run)(&input);
            input.copy_from_slice(&seed);
            let place = rng.usize(..input.len());
            input[place] = rng.u8(..);
        }
    }
    assert!(outcomes.taken >= 20 && outcomes.refused >= 20, "{name}: {outcomes:?}");
}

#[test]
fn bodies_survive_the_round_trip() {
    exercise("bodies", 200);
}

#[test]
fn only_intact_frames_open() {
    exercise("frames", 200);
}

#[test]
fn a_state_file_is_refused_or_runs() {
    exercise("state-file", 40);
}

#[test]
fn no_request_upsets_a_node() {
    exercise("requests", 2);
}

#[test]
fn no_frame_upsets_a_node() {
    exercise("peers", 2);
}

#[test]
fn idl_is_refused_or_becomes_rust() {
    exercise("idl", 8);
}

//! Runs the target that `HIDRA_FUZZ` names: under libFuzzer if that is linked in, and otherwise on
//! the files given.

#![cfg_attr(feature = "libfuzzer", no_main)]

use std::sync::LazyLock;
use std::{env, fs};

use hidra_fuzz::{Target, TARGETS};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("HIDRA_FUZZ").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| panic!("set HIDRA_FUZZ to one of {:?}", TARGETS.map(|it| it.name)))
});

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});

fn write_seeds() {
    fs::create_dir_all("corpus").expect("the working directory is writable");
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed).expect("the corpus is writable");
    }
}

#[cfg(not(feature = "libfuzzer"))]
fn main() {
    for path in env::args().skip(1) {
        let input = fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"));
        println!("{path}: {:?}", (TARGET.run)(&input));
    }
}

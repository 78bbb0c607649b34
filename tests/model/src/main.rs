//! Usage: `hidra-model [SCENARIO...]`. Without a name it checks them all.

use std::process::ExitCode;
use std::time::Instant;

use hidra_model::{large, quick, Size};

fn main() -> ExitCode {
    let all = || quick().chain(large());
    let known: Vec<_> = all().map(|scenario| scenario.name()).collect();
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    if let Some(name) = wanted.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("There is no scenario {name}. There are: {}", known.join(", "));
        return ExitCode::from(2);
    }
    for scenario in all().filter(|it| wanted.is_empty() || wanted.contains(&it.name().into())) {
        let started = Instant::now();
        match scenario.check() {
            Ok(Size { states, depth }) => {
                let (name, seconds) = (scenario.name(), started.elapsed().as_secs_f32());
                println!("{name:<16} {states:>9} states, depth {depth:>3}, {seconds:.1} s");
            }
            Err(failure) => {
                println!("{}: {failure}", scenario.name());
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

use std::io::{self, Write};

use hidra_orb::{CallError, Orb, Result};

hidra_orb::include_idl!("counter");

struct Tally(i64);

impl Counter for Tally {
    fn add(&mut self, amount: i64) -> Result<i64, CallError<counter::AddError>> {
        let sum = self.0.saturating_add(amount);
        if sum < 0 {
            return Err(Underflow { value: self.0 }.into());
        }
        self.0 = sum;
        Ok(sum)
    }

    fn value(&self) -> Result<i64> {
        Ok(self.0)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let orb = Orb::open()?;
    let counter: CounterRef = orb.export(Tally(0))?;
    orb.bind("counter", &counter)?;
    // A server goes on even if nobody reads its output.
    let _ = writeln!(io::stdout(), "serving at {}", orb.address());
    Ok(orb.wait()?)
}

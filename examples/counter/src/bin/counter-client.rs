use hidra_orb::{CallError, Orb};

hidra_orb::include_idl!("counter");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let amount = std::env::args().nth(1).ok_or("usage: counter-client AMOUNT")?.parse()?;
    let counter: CounterRef = Orb::open()?.resolve("counter")?;
    match counter.add(amount) {
        Ok(sum) => println!("the counter is at {sum}"),
        Err(CallError::Raised(counter::AddError::Underflow(Underflow { value }))) => {
            println!("the counter is only at {value}");
        }
        Err(CallError::System(error)) => return Err(error.into()),
    }
    Ok(())
}

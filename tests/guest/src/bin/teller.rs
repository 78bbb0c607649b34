//! The bank's client on a guest. Like `hidra-kv batch`, it prints a line for each line of its input.

use std::io;

use hidra_orb::{CallError, Error, ErrorKind, Orb, Result};

hidra_orb::include_idl!("bank");

fn connect() -> Result<(BankRef, LedgerRef)> {
    let orb = Orb::open().map_err(|error| Error::refused(ErrorKind::Closed, error))?;
    Ok((orb.resolve("bank")?, orb.resolve("ledger")?))
}

fn call((bank, ledger): &(BankRef, LedgerRef), line: &str) -> Result<u64> {
    let bad_line = || Error::refused(ErrorKind::BadValue, format!("{line:?} is no request"));
    match Vec::from_iter(line.split(' '))[..] {
        ["transfer", from, to, amount] => {
            let outcome = bank.transfer(from, to, amount.parse().map_err(|_| bad_line())?);
            outcome.map_err(|error| match error {
                CallError::Raised(exception) => Error::failed(exception),
                CallError::System(error) => error,
            })
        }
        ["balance", account] => ledger.balance(account),
        ["turnover"] => bank.turnover(),
        _ => Err(bad_line()),
    }
}

fn main() -> io::Result<()> {
    let mut objects = None;
    for line in io::stdin().lines() {
        let line = line?;
        let answer = objects.take().map_or_else(connect, Ok).and_then(|connected| {
            let answer = call(&connected, &line);
            // An ORB ends with its node's membership, and the next request opens another.
            let is_over = answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed);
            objects = (!is_over).then_some(connected);
            answer
        });
        match answer {
            Ok(number) => println!("ok {number}"),
            Err(error) => println!("error {}", error.to_string().replace('\n', " ")),
        }
    }
    Ok(())
}

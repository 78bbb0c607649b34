//! The bank's client on a guest. Like `hidra-kv batch`, it prints a line for each line of its input.

use std::io;

use anyhow::{bail, Result};
use hidra_orb::{Error, ErrorKind, Orb};

hidra_orb::include_idl!("bank");

fn connect() -> Result<(BankRef, LedgerRef), Error> {
    let orb = Orb::open().map_err(|error| Error::refused(ErrorKind::Closed, error))?;
    Ok((orb.resolve("bank")?, orb.resolve("ledger")?))
}

fn call((bank, ledger): &(BankRef, LedgerRef), line: &str) -> Result<u64> {
    Ok(match Vec::from_iter(line.split(' '))[..] {
        ["transfer", from, to, amount] => bank.transfer(from, to, amount.parse()?)?,
        ["balance", account] => ledger.balance(account)?,
        ["turnover"] => bank.turnover()?,
        _ => bail!("{line:?} is no request"),
    })
}

fn main() -> Result<()> {
    let mut objects = None;
    for line in io::stdin().lines() {
        let line = line?;
        // An ORB ends with its node's membership, so after an error the next request opens another.
        let connected = objects.take().map_or_else(connect, Ok).map_err(anyhow::Error::from);
        match connected.and_then(|it| Ok((call(&it, &line)?, it))) {
            Ok((number, connected)) => {
                objects = Some(connected);
                println!("ok {number}");
            }
            Err(error) => println!("error {}", error.to_string().replace('\n', " ")),
        }
    }
    Ok(())
}

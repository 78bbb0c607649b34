//! Writes each Rust block of the manual to a file, for `listing` to include, and makes the stubs of
//! that program and of `teller`.

#[allow(dead_code)]
#[path = "src/manual.rs"]
mod pages;

use std::error::Error;
use std::{env, fs};

const LISTINGS: [(&str, &str, &str); 8] = [
    ("steps", "docs/programming.md", "Views and steps"),
    ("ports", "docs/programming.md", "Ports and groups"),
    ("broadcast", "docs/broadcast.md", "Ordered broadcast"),
    ("calls", "docs/orb.md", "Calls"),
    ("small_state", "docs/replicas.md", "A small state"),
    ("large_state", "docs/replicas.md", "A large state, or writes that overlap"),
    ("style", "docs/styles.md", "Styles and transactions"),
    ("transaction", "docs/styles.md", "Transactions"),
];

fn main() -> Result<(), Box<dyn Error>> {
    for (name, page, heading) in LISTINGS {
        println!("cargo::rerun-if-changed=../../{page}");
        let code = pages::blocks(page, heading, "rust").pop().ok_or(heading)?;
        fs::write(format!("{}/{name}.listing", env::var("OUT_DIR")?), format!("{{\n{code}}}"))?;
    }
    // `include!` cannot stand for the items of an `impl`, so a macro of `listing` gets them.
    let items = pages::blocks("docs/replicas.md", "Changing the types", "rust").concat();
    fs::write(
        format!("{}/formats.listing", env::var("OUT_DIR")?),
        format!("books! {{\n{items}}}"),
    )?;
    hidra_idl::compile("../../examples/replicated/bank.idl")?;
    let timers = pages::blocks("docs/replicas.md", "Timers", "rust").concat();
    fs::write(format!("{}/timers.listing", env::var("OUT_DIR")?), timers)?;
    let room = format!("{}/room.idl", env::var("OUT_DIR")?);
    fs::write(&room, pages::blocks("docs/replicas.md", "Timers", "idl").concat())?;
    // The compiler has cargo watch the file, and with a new time it would build the crate for every test.
    fs::File::open(&room)?.set_modified(std::time::UNIX_EPOCH)?;
    hidra_idl::compile(room)?;
    Ok(hidra_idl::compile("listings.idl")?)
}

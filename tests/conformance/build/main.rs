//! Compiles the interfaces that the suite serves and calls, and the library that moves a wall clock.

mod corpus;

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    for name in ["shop", "vault", "other_shop", "stock_1", "stock_2"] {
        hidra_idl::compile(format!("idl/{name}.idl"))?;
    }
    corpus::compile()?;
    // The suite carries it along, since a guest has no compiler.
    println!("cargo::rerun-if-changed=wall_clock.c");
    let library = Path::new(&env::var("OUT_DIR")?).join("wall_clock.so");
    let flags = ["-Wall", "-Werror", "-shared", "-fPIC", "wall_clock.c", "-o"];
    let status = Command::new("cc").args(flags).arg(library).status()?;
    status.success().then_some(()).ok_or("wall_clock.c does not compile".into())
}

//! Compiles the interface of the objects that are measured.

fn main() -> Result<(), hidra_idl::Error> {
    hidra_idl::compile("tally.idl")
}

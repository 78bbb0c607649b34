//! Compiles the store's interface.

fn main() -> Result<(), hidra_idl::Error> {
    hidra_idl::compile("kv.idl")
}

//! Makes the bank's stubs, for the teller.

fn main() -> Result<(), hidra_idl::Error> {
    hidra_idl::compile("../../examples/replicated/bank.idl")
}

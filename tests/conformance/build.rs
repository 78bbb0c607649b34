//! Compiles the interfaces that the suite serves and calls.

fn main() -> Result<(), hidra_idl::Error> {
    hidra_idl::compile("idl/shop.idl")?;
    hidra_idl::compile("idl/vault.idl")?;
    hidra_idl::compile("idl/other_shop.idl")
}

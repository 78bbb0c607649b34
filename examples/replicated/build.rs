fn main() -> Result<(), hidra_idl::Error> {
    hidra_idl::compile("buffer.idl")?;
    hidra_idl::compile("bank.idl")
}

fn main() -> Result<(), hidra_idl::Error> {
    hidra_idl::compile("counter.idl")
}

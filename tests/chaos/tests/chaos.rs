//! A short run, with each kind of fault once.

#[test]
fn the_store_is_linearizable_under_each_kind_of_fault() -> anyhow::Result<()> {
    hidra_chaos::run(1, 500, 5)
}

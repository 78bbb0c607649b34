//! The programs that the guests' image lacks. They go on the disks, to last through power cuts.

use anyhow::Result;
use hidra_lab::{Built, Lab};

use crate::api;

pub const BANK: &str = "/var/lib/hidra/bin/bank";
pub const TELLER: &str = "/var/lib/hidra/bin/teller";

pub fn programs(lab: &Lab) -> Result<()> {
    api::install_client(lab)?;
    let built = Built::by("build --bin=bank --bin=teller")?;
    let (bank, teller) = (built.executable("bank")?, built.executable("teller")?);
    lab.on_each(|id| {
        lab.put_file(id, &bank, BANK)?;
        lab.put_file(id, &teller, TELLER)?;
        lab.sh(id, "sync")
    })?;
    Ok(())
}

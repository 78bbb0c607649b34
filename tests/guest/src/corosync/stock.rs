//! Debian's Corosync, its tools and a client of its libraries, for guests that have no Debian tree.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{ensure, Result};
use hidra_lab::Lab;

use crate::manual::REPOSITORY;

const BUILD: &str = r#"
    stock=$("$0/scripts/setup/unpack" corosync libcfg-dev libcmap-dev libcpg-dev libquorum-dev libvotequorum-dev)
    export LD_LIBRARY_PATH=$stock/usr/lib/x86_64-linux-gnu
    mkdir bin lib
    gcc -O1 -s -Wall -Wextra -Werror -I"$stock/usr/include" "$0/tests/guest/programs/corosync_client.c" \
        -L"$LD_LIBRARY_PATH" -lcfg -lcmap -lcpg -lquorum -lvotequorum -lqb -o bin/corosync_client
    cp "$stock"/usr/sbin/corosync* bin/
    ldd bin/* | awk '$2 == "=>" { print $3 }' | sort -u | xargs cp -t lib/
    tar -cf archive bin lib"#;

static ARCHIVE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Puts them on all nodes.
pub fn install(lab: &Lab) -> Result<()> {
    let mut archive = ARCHIVE.lock().unwrap();
    if archive.is_empty() {
        let folder = tempfile::tempdir()?;
        let mut build = Command::new("sh");
        build.args(["-ec", BUILD, REPOSITORY]).current_dir(&folder).stdin(Stdio::null());
        ensure!(build.status()?.success(), "cannot build the client of Corosync's libraries");
        *archive = fs::read(folder.path().join("archive"))?;
    }
    lab.on_each(|id| {
        lab.put(id, &archive, "/tmp/stock.tar", 0o644)?;
        lab.sh(id, "tar -xf stock.tar -C /usr; rm stock.tar")
    })?;
    Ok(())
}

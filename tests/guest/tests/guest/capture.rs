//! The Wireshark dissector, on what the module really sends.

use std::fs;
use std::os::unix::fs::{chown, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Result};
use hidra_guest_tests::{Cluster, Fixture, Mesh, Timing};
use hidra_lab::Lab;

const DISSECTOR: &str = include_str!("../../../../wireshark/hidra.lua");
const NOBODY: u32 = 65534;

static PAIR: Fixture =
    Fixture(|| Cluster::boot(Lab::builder().nodes(2).insecure(), Timing::PATIENT));

/// A line for each frame: its summary, its flaw, and a few fields.
fn dissect(capture: &Path) -> Result<String> {
    let (script, folder) = (capture.with_file_name("hidra.lua"), capture.with_file_name(""));
    fs::write(&script, DISSECTOR)?;
    let mut tshark = Command::new("tshark");
    // It runs no scripts for root.
    if fs::metadata("/proc/self")?.uid() == 0 {
        [&folder, &script, capture].iter().try_for_each(|it| chown(it, Some(NOBODY), None))?;
        tshark.uid(NOBODY).gid(NOBODY);
    }
    tshark.current_dir(&folder).env("HOME", &folder).arg("-r").arg(capture);
    tshark.args(["-X", "lua_script:hidra.lua", "-T", "fields"]);
    let fields = ["_ws.col.info", "_ws.expert.message", "hidra.members", "hidra.group"];
    let output = tshark.args(fields.map(|it| ["-e", it]).concat()).arg("-Yhidra").output()?;
    ensure!(output.status.success(), "tshark: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn tshark_decodes_every_frame_and_flags_a_damaged_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let capture = folder.path().join("lab.pcap");
    PAIR.run(|cluster| {
        let node = cluster.node(1);
        cluster.lab().switch().capture(&capture)?;
        cluster.node(2).down()?;
        cluster.agree(&[1])?;
        cluster.restore()?;
        node.sh("hidractl elect web -- true")?;
        let mut mesh = Mesh::paced(cluster, "0..64", Duration::from_millis(100))?;
        mesh.await_more(3).and_then(|()| mesh.finish(&[1, 2]))?;
        cluster.await_sound_paths()?;
        Ok(cluster.lab().switch().stop_capture()?)
    })?;

    let frames = dissect(&capture)?;
    assert!(!frames.contains("Malformed") && !frames.contains("Lua"), "{frames}");
    for expected in [
        "GOODBYE",
        "2 > all JOIN",
        "1 > all NEWMEM\t\t1 2\t",
        "STEP",
        "LEASE",
        "2 > 1 ECHO",
        "PROBE",
        "ANSWER",
        "OPEN",
        "GRANT",
        "MESSAGES",
        "GROUP PROPOSE JOIN",
        "web",
    ] {
        assert!(frames.contains(expected), "no {expected:?} in {frames}");
    }

    // The first frame's length stands after the headers of file, record and Ethernet, and a byte.
    let mut bytes = fs::read(&capture)?;
    bytes[24 + 16 + 14 + 1] = 0xff;
    fs::write(&capture, bytes)?;
    assert_eq!(dissect(&capture)?.matches("Malformed: its length is wrong").count(), 1);
    Ok(())
}

//! The Wireshark dissector, on what the module really sends.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{ensure, Result};
use hidra_guest_tests::{Cluster, Stage, Timing};
use hidra_lab::Lab;

const DISSECTOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../wireshark/hidra.lua");

static PAIR: Stage = Stage(|| Cluster::boot(Lab::builder().nodes(2).insecure(), Timing::PATIENT));

/// A line for each frame: its summary, its flaw, and a few fields.
fn dissect(capture: &Path) -> Result<String> {
    let mut tshark = Command::new("tshark");
    tshark.arg("-r").arg(capture).args(["-X", &format!("lua_script:{DISSECTOR}"), "-T", "fields"]);
    let fields = ["_ws.col.info", "_ws.expert.message", "hidra.members", "hidra.group"];
    let output = tshark.args(fields.map(|it| ["-e", it]).concat()).arg("-Yhidra").output()?;
    ensure!(output.status.success(), "tshark: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn tshark_decodes_every_frame_and_flags_a_damaged_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let capture = folder.path().join("lab.pcap");
    PAIR.play(|cluster| {
        let node = cluster.node(1);
        cluster.lab().switch().capture(&capture)?;
        cluster.node(2).down()?;
        cluster.agree(&[1])?;
        cluster.restore()?;
        node.sh("hidractl elect web -- true; hidractl ping 2 --count 1 --timeout 90")?;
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

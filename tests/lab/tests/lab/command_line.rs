//! The `lab` command as a user types it, on two bare guests.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::Result;
use hidra_lab::Backend;
use tempfile::TempDir;

/// A lab's folder. Dropping it takes the lab down, since the supervisor is detached.
struct Session(TempDir);

impl Session {
    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lab"));
        command.env("HIDRA_LAB_DIR", self.0.path()).current_dir(&self.0).args(words);
        command.stdin(Stdio::null());
        command
    }

    fn run(&self, words: &[&str]) -> Output {
        self.command(words).output().expect("the lab's program runs")
    }

    #[track_caller]
    fn succeeds(&self, words: &[&str]) -> String {
        let output = self.run(words);
        assert!(output.status.success(), "{words:?}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    #[track_caller]
    fn refuses(&self, words: &[&str], message: &str) {
        let output = self.run(words);
        assert_eq!(output.status.code(), Some(1), "{words:?}: {output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.run(&["down"]);
    }
}

/// How many processes name `folder` on their command line, as the guests and the supervisor do.
fn processes_using(folder: &Path) -> Result<usize> {
    let folder = folder.to_string_lossy();
    let lines = fs::read_dir("/proc")?.flat_map(|entry| fs::read(entry?.path().join("cmdline")));
    Ok(lines.filter(|line| String::from_utf8_lossy(line).contains(&*folder)).count())
}

#[test]
fn a_session_from_up_to_down() -> Result<()> {
    let up: &[&str] = match Backend::of(&hidra_lab::image()) {
        Backend::Native => &["up", "2", "--bare", "--native"],
        Backend::Emulated => &["up", "2", "--bare"],
    };
    let lab = Session(TempDir::with_prefix("lab with spaces.")?);
    lab.refuses(&["exec", "1", "--", "true"], "no lab is up");
    lab.refuses(&["up", "0"], "1 to 128 guests");
    lab.refuses(&["up", "1", "--native", "--tree", "."], "it has no usr/bin");
    lab.succeeds(up);
    lab.refuses(up, "already up");
    assert_eq!(processes_using(lab.0.path())?, 3);

    let output =
        lab.run(&["exec", "2", "--", "sh", "-c", "hostname; echo \"$0\" >&2; exit 7", "$x y"]);
    assert_eq!(output.status.code(), Some(7));
    assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"node2\n"[..], &b"$x y\n"[..]));
    assert_eq!(lab.run(&["exec", "1", "--", "absent"]).status.code(), Some(127));
    lab.refuses(&["exec", "3", "--", "true"], "no guest 3");

    let script = lab.0.path().join("my script");
    fs::write(&script, "echo $((6 * 7)); exit 5\n")?;
    assert_eq!(lab.succeeds(&["put", "1", "my script"]), "/tmp/my script\n");
    assert_eq!(lab.run(&["exec", "1", "--", "sh", "my script"]).stdout, b"42\n");
    let shell = lab.command(&["shell", "1"]).stdin(fs::File::open(&script)?).output()?;
    assert_eq!(shell.status.code(), Some(5));

    for (guest, address) in [("1", "192.0.2.1/24"), ("2", "192.0.2.2/24")] {
        lab.succeeds(&["exec", guest, "--", "ip", "address", "add", address, "dev", "eth0"]);
    }
    let ping = |seconds| lab.run(&["exec", "1", "--", "ping", "-c1", "-W", seconds, "192.0.2.2"]);
    assert!(ping("60").status.success());
    lab.refuses(&["cut", "1", "2", "--link", "2"], "--two-links");
    lab.succeeds(&["cut", "1", "2", "--above", "200"]);
    assert!(ping("60").status.success());
    lab.succeeds(&["cut", "1", "2"]);
    assert!(!ping("1").status.success());
    lab.succeeds(&["heal"]);
    assert!(ping("60").status.success());

    lab.succeeds(&["pause", "1"]);
    lab.refuses(&["exec", "1", "--", "true"], "resume it first");
    lab.succeeds(&["resume", "1"]);
    lab.succeeds(&["kill", "2"]);
    assert!(lab.succeeds(&["status"]).contains("2      stopped"));
    lab.succeeds(&["start", "2"]);
    lab.succeeds(&["exec", "2", "--", "true"]);

    lab.succeeds(&["pause", "1"]);
    lab.succeeds(&["down"]);
    assert_eq!(processes_using(lab.0.path())?, 0);
    let remains = |name| lab.0.path().join(name).exists();
    assert!(remains("node2.console") && !remains("node2.disk"));
    lab.succeeds(&["down"]);
    Ok(())
}

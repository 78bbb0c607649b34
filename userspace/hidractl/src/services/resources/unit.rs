//! systemd's units.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{anyhow, ensure, Result};
use serde::{Deserialize, Serialize};

use super::program::output_of;
use super::NotBegun;
use crate::services::runtime_path;
use crate::services::source::is_word;

const RUNTIME_UNITS: &str = "/run/systemd/system";
const KINDS: [&str; 8] =
    ["service", "socket", "target", "mount", "timer", "path", "automount", "swap"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Unit(pub String);

fn systemctl(words: &[&str]) -> Result<String> {
    output_of(Command::new("systemctl").args(words))
}

impl Unit {
    /// As for `systemctl`, a name without a kind is a service's.
    pub fn parse(name: String) -> Result<Self, &'static str> {
        let has_kind = name.rsplit_once('.').is_some_and(|it| KINDS.contains(&it.1));
        let is_valid = is_word(&name, ":-_.\\@");
        let name = if has_kind { name } else { format!("{name}.service") };
        is_valid.then_some(Self(name)).ok_or("write the name of one unit, like nginx.service")
    }

    pub fn has_systemd() -> bool {
        Path::new(RUNTIME_UNITS).is_dir()
    }

    pub fn start(&self, variables: &[(&str, String)]) -> Result<()> {
        self.pass(variables).map_err(|error| NotBegun(format!("{error:#}")))?;
        // It may have reached its limit of starts in an earlier stay on this node.
        let _ = systemctl(&["reset-failed", &self.0]);
        systemctl(&["start", &self.0]).map(drop)
    }

    /// `systemctl stop` fails for a unit that does not exist, and succeeds for one that has not stopped.
    pub fn stop(&self) -> Result<()> {
        let (was_present, stopped) = (self.is_present()?, systemctl(&["stop", &self.0]));
        if self.is_present()? {
            return Err(stopped.err().unwrap_or(anyhow!("it or some of its processes still run")));
        }
        // That is all that stops what runs outside the unit, such as a container.
        let has_failed = |it: &str| {
            it.contains("; ignore_errors=no ;")
                && !it.contains("; code=(null) ;")
                && !it.contains("; status=0")
        };
        ensure!(
            !was_present || !self.property("ExecStop")?.lines().any(has_failed),
            "its ExecStop has failed"
        );
        let _ = fs::remove_file(self.variables_file());
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let state = self.property("ActiveState")?;
        ensure!(["active", "reloading", "refreshing"].contains(&&*state), "it is {state}");
        Ok(())
    }

    pub fn is_present(&self) -> Result<bool> {
        if !Self::has_systemd() {
            return Ok(false);
        }
        let group = self.property("ControlGroup")?;
        let events = fs::read_to_string(format!("/sys/fs/cgroup{group}/cgroup.events"));
        let has_processes = !group.is_empty() && events.is_ok_and(|it| it.contains("populated 1"));
        Ok(has_processes || !["inactive", "failed"].contains(&&*self.property("ActiveState")?))
    }

    fn property(&self, name: &str) -> Result<String> {
        systemctl(&["show", "--value", "--property", name, &self.0])
    }

    fn variables_file(&self) -> std::path::PathBuf {
        runtime_path(&format!("{}.env", self.0.replace('\\', "_")))
    }

    /// A drop-in names a file with the variables. So systemd must reload only once after each boot.
    fn pass(&self, variables: &[(&str, String)]) -> Result<()> {
        ensure!(Self::has_systemd(), "systemd does not run");
        let lines = variables.iter().map(|(name, value)| format!("{name}={value}\n"));
        fs::write(self.variables_file(), String::from_iter(lines))?;
        let drop_in = Path::new(RUNTIME_UNITS).join(format!("{}.d/hidra.conf", self.0));
        let text = format!("[Service]\nEnvironmentFile=-{}\n", self.variables_file().display());
        if self.0.ends_with(".service") && !fs::read_to_string(&drop_in).is_ok_and(|it| it == text)
        {
            fs::create_dir_all(drop_in.with_file_name(""))?;
            fs::write(&drop_in, text)?;
            systemctl(&["daemon-reload"]).inspect_err(|_| _ = fs::remove_file(&drop_in))?;
        }
        Ok(())
    }
}

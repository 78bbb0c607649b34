//! The resource agents of the Open Cluster Framework, as Pacemaker runs them.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Result};
use serde::{Deserialize, Serialize};

use super::program::logging;
use super::NotBegun;
use crate::services::source::{is_word, Parameters};

const NOT_RUNNING: i32 = 7;
/// Bad arguments, not installed, and not configured. An agent says so before it does anything.
const UNUSABLE: [i32; 3] = [2, 5, 6];
const NOT_INSTALLED: i32 = 5;
/// It runs, it runs as the promoted one, and each of those although something is amiss.
const RUNNING: [i32; 4] = [0, 8, 190, 191];

#[derive(Clone, Serialize, Deserialize)]
pub struct Ocf {
    pub provider: String,
    pub agent: String,
    pub parameters: Parameters,
}

/// One use of an agent.
pub struct Call<'a> {
    pub ocf: &'a Ocf,
    pub instance: String,
    pub timeout: Duration,
}

fn root() -> PathBuf {
    std::env::var_os("OCF_ROOT").unwrap_or("/usr/lib/ocf".into()).into()
}

impl Ocf {
    /// It may be written as for Pacemaker, with `ocf:` in front.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let names = text.strip_prefix("ocf:").unwrap_or(text).split_once(':');
        let names = names.filter(|it| is_word(it.0, "_-.") && is_word(it.1, "_-."));
        let (provider, agent) =
            names.ok_or("write a provider and an agent, like heartbeat:pgsql")?;
        Ok(Self {
            provider: provider.into(),
            agent: agent.into(),
            parameters: Parameters::default(),
        })
    }

    pub fn path(&self) -> PathBuf {
        root().join("resource.d").join(&self.provider).join(&self.agent)
    }
}

impl Call<'_> {
    pub fn start(&self) -> Result<()> {
        match self.run("start", Duration::ZERO)? {
            code if UNUSABLE.contains(&code) && !self.is_present()? => {
                Err(NotBegun(meaning(code)).into())
            }
            code => succeeded(code == 0, code),
        }
    }

    pub fn stop(&self) -> Result<()> {
        self.run("stop", Duration::ZERO).and_then(|code| succeeded(code == 0, code))
    }

    pub fn check(&self, interval: Duration) -> Result<()> {
        self.run("monitor", interval).and_then(|code| succeeded(RUNNING.contains(&code), code))
    }

    /// Without an interval, an agent expects that its resource and its files may be on another node.
    pub fn is_present(&self) -> Result<bool> {
        self.run("monitor", Duration::ZERO)
            .map(|code| code != NOT_RUNNING && !UNUSABLE.contains(&code))
    }

    fn run(&self, action: &str, interval: Duration) -> Result<i32> {
        let Ocf { provider, agent, parameters } = self.ocf;
        if !self.ocf.path().exists() {
            return Ok(NOT_INSTALLED);
        }
        // Agents keep their state there, and expect the cluster to make it.
        let _ = std::fs::create_dir("/run/resource-agents");
        let mut command = Command::new(self.ocf.path());
        command
            .arg(action)
            .env("OCF_ROOT", root())
            .envs([("OCF_RA_VERSION_MAJOR", "1"), ("OCF_RA_VERSION_MINOR", "1")])
            .envs([("OCF_RESOURCE_PROVIDER", provider), ("OCF_RESOURCE_TYPE", agent)])
            .env("OCF_RESOURCE_INSTANCE", &self.instance)
            .env("OCF_RESKEY_CRM_meta_timeout", self.timeout.as_millis().to_string())
            .env("OCF_RESKEY_CRM_meta_interval", interval.as_millis().to_string())
            .envs(parameters.0.iter().map(|(name, value)| (format!("OCF_RESKEY_{name}"), value)));
        Ok(logging(&mut command).status()?.code().unwrap_or(1))
    }
}

fn succeeded(has_succeeded: bool, code: i32) -> Result<()> {
    ensure!(has_succeeded, meaning(code));
    Ok(())
}

fn meaning(code: i32) -> String {
    let meaning = match code {
        2 | 6 => "its parameters are wrong",
        4 => "it lacks a permission",
        NOT_INSTALLED => "it or its program is not installed",
        NOT_RUNNING => "it does not run",
        _ => "it has failed",
    };
    format!("{meaning} (status {code}); the manager's log has what it said")
}

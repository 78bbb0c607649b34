//! The commands of a service's file, and those that resources are handled with.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use hidra_cli::child_command;
use nix::unistd::{self, User};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub words: Vec<String>,
    pub user: Option<String>,
}

impl Program {
    pub fn parse(words: Vec<String>) -> Result<Self, &'static str> {
        let is_valid =
            words.first().is_some_and(|it| !it.is_empty()) && !words.concat().contains('\0');
        is_valid
            .then_some(Self { words, user: None })
            .ok_or(r#"write a program and its arguments, like ["sleep", "60"]"#)
    }

    /// What this node lacks to run it.
    pub fn lack(&self) -> Option<String> {
        let program = &self.words[0];
        let missing = (!is_installed(program)).then(|| format!("there is no program {program:?}"));
        missing.or(self.command().err().map(|it| it.to_string()))
    }

    /// One that leads a process group, as its user.
    pub fn command(&self) -> Result<Command> {
        let mut command = child_command(&Vec::from_iter(self.words.iter().map(OsString::from)));
        command.stdin(Stdio::null());
        if let Some(name) = &self.user {
            let user =
                User::from_name(name)?.with_context(|| format!("there is no user {name}"))?;
            let groups = unistd::getgrouplist(&std::ffi::CString::new(&**name)?, user.gid)?;
            command.env("HOME", &user.dir).env("USER", name).env("LOGNAME", name);
            let assume = move || {
                unistd::setgroups(&groups)?;
                unistd::setgid(user.gid)?;
                Ok(unistd::setuid(user.uid)?)
            };
            // SAFETY: `assume` makes three system calls, and neither allocates nor locks.
            unsafe { command.pre_exec(assume) };
        }
        Ok(command)
    }
}

fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|it| it.join(Path::new(program)).is_file())
}

/// Runs a program that leaves nothing behind, and returns its output. Its complaint is the error.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        complaint.lines().next().map_or(format!("{program}: {}", output.status), Into::into)
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// For a program that may leave a daemon behind, which would keep a pipe open. It writes to the log.
pub fn logging(command: &mut Command) -> &mut Command {
    command.stdin(Stdio::null()).stdout(io::stderr())
}

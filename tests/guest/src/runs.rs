//! Judging the runs of an elected command by cause and effect, so that no delay can mislead.
//!
//! The observer sends a token to the guests only after that token's run has reported in. A process
//! that reads a token above its own was therefore running after a later run began. That is an
//! overlap, or else a token that went back. A delay can hide a brief one, but never invent one.

use std::collections::BTreeMap;

use anyhow::{bail, ensure, Result};

/// The processes of `programs/reporter.c`.
const ROLES: usize = 3;

/// One run of the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Its `HIDRA_TOKEN`.
    pub token: u64,
    /// Its guest.
    pub node: usize,
    /// The command's process id there.
    pub pid: u32,
}

struct Reporter {
    node: usize,
    pid: u32,
    /// Whether it has read its own token, which shows that it would report a later one.
    is_listening: bool,
}

#[derive(Default)]
pub(crate) struct Runs(BTreeMap<u64, BTreeMap<String, Reporter>>);

impl Runs {
    /// Takes in a line of `programs/reporter.c`.
    pub fn record(&mut self, node: usize, line: &str) -> Result<()> {
        let [token, role, pid, read] = Vec::from_iter(line.split(' '))[..] else {
            bail!("guest {node} reported {line:?}")
        };
        let (token, pid, read): (u64, u32, u64) = (token.parse()?, pid.parse()?, read.parse()?);
        ensure!(
            read <= token,
            "overlap: the {role} of run {token} on node {node} ran after run {read} began"
        );
        let reporters = self.0.entry(token).or_default();
        let reporter =
            reporters.entry(role.into()).or_insert(Reporter { node, pid, is_listening: false });
        ensure!((reporter.node, reporter.pid) == (node, pid), "two runs have the token {token}");
        reporter.is_listening |= read == token;
        Ok(())
    }

    /// The highest token so far, or 0.
    pub fn newest_token(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(&token, _)| token)
    }

    /// The newest run, once all its processes are listening.
    pub fn settled(&self) -> Option<Run> {
        let (&token, reporters) = self.0.last_key_value()?;
        let &Reporter { node, pid, .. } = reporters.get("command")?;
        let listening = reporters.values().filter(|it| it.is_listening).count();
        (listening == ROLES).then_some(Run { token, node, pid })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(lines: &[(usize, &str)]) -> Result<(), String> {
        let mut runs = Runs::default();
        lines.iter().try_for_each(|&(node, it)| runs.record(node, it)).map_err(|it| it.to_string())
    }

    #[test]
    fn a_late_report_is_no_overlap() {
        assert_eq!(
            judge(&[(2, "9 command 40 0"), (2, "9 command 40 9"), (1, "5 child 7 5")]),
            Ok(())
        );
    }

    #[test]
    fn a_token_that_goes_back_or_repeats_is_caught() {
        for (line, complaint) in [("5 command 7 9", "overlap"), ("9 command 7 9", "two runs")] {
            assert!(judge(&[(2, "9 command 40 0"), (1, line)]).unwrap_err().contains(complaint));
        }
    }
}

//! Finding the kernel's complaints in a console log.

use std::fmt;

const SYMPTOMS: &[&str] = &[
    "WARNING:",
    "BUG:",
    "BUG at",
    "] BUG ", // How SLUB reports corruption.
    "Oops",
    "Kernel panic",
    "panicked at",
    "Call Trace",
    "general protection fault",
    "UBSAN:",
    "blocked for more than",
    "detected stall",
    "detected expedited stall",
    "overwritten]",
    "unregister_netdevice: waiting",
];

/// Enough for a backtrace.
const REPORT_LINES: usize = 60;

/// A sign that a guest's kernel is unwell.
#[derive(Clone, Debug)]
pub struct KernelWarning {
    /// The guest.
    pub node: usize,
    /// The line that gave it away, and those that follow.
    pub report: String,
}

impl fmt::Display for KernelWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "guest {}:\n{}", self.node, self.report)
    }
}

pub(crate) fn warnings(node: usize, console: &str) -> Vec<KernelWarning> {
    let mut lines = console.lines();
    let mut found = Vec::new();
    while let Some(first) = lines.find(|line| SYMPTOMS.iter().any(|text| line.contains(text))) {
        let report: Vec<_> = [first].into_iter().chain(lines.by_ref().take(REPORT_LINES)).collect();
        found.push(KernelWarning { node, report: report.join("\n") });
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_complaint_is_found() {
        for line in [
            "[ 9.1] WARNING: CPU: 0 PID: 7 at net/core/dev.c:1",
            "[ 9.1] BUG kmalloc-64 (Tainted: G OE): Poison overwritten",
            "[ 9.1] watchdog: BUG: soft lockup - CPU#0 stuck for 22s!",
            "[ 9.1] INFO: task rmmod:80 blocked for more than 120 seconds.",
            "[ 9.1] rcu: INFO: rcu_preempt self-detected stall on CPU",
            "[ 9.1] rust_kernel: panicked at node.rs:1:1:",
        ] {
            let found = warnings(2, &format!("fine\n{line}\nmore"));
            assert_eq!(found[0].report, format!("{line}\nmore"));
        }
    }

    #[test]
    fn an_unsigned_module_is_no_complaint() {
        let console = "[ 5.0] hidra: loading out-of-tree module taints kernel.\n\
            [ 5.0] hidra: module verification failed: signature and/or required key missing - tainting kernel";
        assert!(warnings(1, console).is_empty());
    }
}

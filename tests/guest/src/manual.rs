//! Finds the code blocks of the manual's pages.

use std::fs;

/// The top of the checkout.
pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The blocks in one language between a heading and the next. `page` counts from [`REPOSITORY`].
pub fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{REPOSITORY}/{page}")).expect(page);
    let (mut found, mut current) = (Vec::new(), "");
    for (index, part) in text.split("```").enumerate() {
        if index % 2 == 0 {
            let last = part.lines().rfind(|line| line.starts_with('#'));
            current = last.map_or(current, |line| line.trim_start_matches(['#', ' ']));
        } else if current == heading {
            let code = part.strip_prefix(language).and_then(|rest| rest.strip_prefix('\n'));
            found.extend(code.map(String::from));
        }
    }
    found
}

/// A section's shell commands. The caller names each, so none can be added and not be run.
pub fn commands<const N: usize>(page: &str, heading: &str) -> [String; N] {
    let script = blocks(page, heading, "sh").concat();
    let lines = Vec::from_iter(script.lines().filter(|line| !line.is_empty()).map(String::from));
    lines.try_into().unwrap_or_else(|_| panic!("{page}, {heading}: not {N} commands in\n{script}"))
}

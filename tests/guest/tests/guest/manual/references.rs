//! What the pages point to is there.

use std::fs;
use std::path::{Path, PathBuf};

use hidra_guest_tests::manual::{blocks, REPOSITORY};

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = fs::read_dir(format!("{REPOSITORY}/docs")).unwrap().map(|it| it.unwrap().path());
    (docs.chain([Path::new(REPOSITORY).join("README.md")]))
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
}

#[test]
fn every_link_leads_somewhere() {
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(target.exists() && (wanted.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}

/// `cargo test` runs those.
#[test]
fn the_page_on_testing_shows_the_banks_own_tests() {
    let example = format!("{REPOSITORY}/examples/replicated/src/bin/bank.rs");
    let source = fs::read_to_string(example).unwrap().replace("\n    ", "\n");
    for heading in ["A unit test", "A test on a cluster"] {
        let [block] = &blocks("docs/testing.md", heading, "rust")[..] else { panic!("{heading}") };
        assert!(source.contains(block), "the bank has no such test:\n{block}");
    }
}

#[test]
fn every_target_is_in_the_makefile() {
    let makefile = fs::read_to_string(format!("{REPOSITORY}/Makefile")).unwrap();
    let phony = makefile.lines().find(|line| line.starts_with(".PHONY:")).unwrap();
    for (page, text) in pages() {
        for rest in ["`make ", "\nmake "].iter().flat_map(|start| text.split(start).skip(1)) {
            let target = rest.split([' ', '`', '\n']).next().unwrap();
            let exists = target.starts_with("suite-") || phony.split(' ').any(|it| it == target);
            assert!(exists, "{page:?}: make {target}");
        }
    }
}

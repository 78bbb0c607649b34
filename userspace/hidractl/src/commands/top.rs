//! `hidractl top`: members, links, steps, services and objects on one screen, again and again.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use hidra::{Link, Node};
use hidra_orb::Binding;
use serde::Serialize;
use terminal_size::{terminal_size, Height, Width};

use super::status::Report;
use super::{history, links, objects, service};
use crate::output::{stream, Format};
use crate::services::board::Board;
use crate::timeline::Timeline;
use crate::values::duration;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// The pause between two screens
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "1s")]
    interval: Duration,
    /// Stop after so many screens [default: never]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

#[derive(Serialize)]
struct Screen {
    status: Report,
    links: Vec<Link>,
    timeline: Option<Timeline>,
    services: Option<hidra_services_core::Status>,
    objects: Option<Vec<Binding>>,
    #[serde(skip)]
    why_no_objects: Option<String>,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    for screens in 1.. {
        // The node is opened anew each time, so that this never keeps the module loaded.
        match Screen::read() {
            Ok(screen) => format.stream(&screen, || fit(&screen.text()))?,
            Err(error) if screens == 1 || format == Format::Json => return Err(error),
            Err(error) => stream(fit(&format!("{error:#}")))?,
        }
        if args.count == Some(screens) {
            break;
        }
        std::thread::sleep(args.interval);
    }
    Ok(())
}

impl Screen {
    fn read() -> Result<Self> {
        let node = Node::open()?;
        let status = Report::new(&node, node.status()?)?;
        let (objects, why_no_objects) = match status.status.open.then(objects::survey).transpose() {
            Ok(objects) => (objects, None),
            Err(error) => (None, Some(format!("No objects are shown: {error:#}"))),
        };
        let timeline = Timeline::of(&history::remembered(&node)?, None);
        let services = Board::status().ok();
        Ok(Self { status, links: node.links()?, timeline, services, objects, why_no_objects })
    }

    fn text(&self) -> String {
        let stale = if self.status.status.quorate { "" } else { "Stale, since this node is out: " };
        let parts = [
            Some(self.status.text()),
            (!self.links.is_empty()).then(|| links::render(&self.links, self.status.status.mtu)),
            self.timeline.as_ref().map(|timeline| format!("{stale}{}", timeline.draw())),
            self.services.as_ref().map(service::render),
            self.objects.as_deref().filter(|it| !it.is_empty()).map(objects::render),
            self.why_no_objects.clone(),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
    }
}

/// On a terminal, a screen replaces the last. Elsewhere it follows it.
fn fit(text: &str) -> String {
    match terminal_size().filter(|_| io::stdout().is_terminal()) {
        Some((Width(columns), Height(rows))) => {
            format!("{CLEAR_SCREEN}{}", crop(text, columns.into(), usize::from(rows) - 1))
        }
        None => format!("{text}\n"),
    }
}

fn crop(text: &str, columns: usize, rows: usize) -> String {
    let mut lines =
        Vec::from_iter(text.lines().map(|it| String::from_iter(it.chars().take(columns))));
    if lines.len() > rows {
        let hidden = lines.drain(rows.saturating_sub(1)..).count();
        lines.push(format!("({hidden} more lines)"));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_is_cut_and_counted() {
        assert_eq!(crop("één\ntwo\nthree", 2, 3), "éé\ntw\nth");
        assert_eq!(crop("one\ntwo\nthree", 80, 2), "one\n(2 more lines)");
    }
}

//! `hidractl stats`: shows the node's counters.

use anyhow::Result;
use hidra::Counters;

use crate::advice;
use crate::output::{table, Format};

pub fn run(format: Format) -> Result<()> {
    let counters = format.open_node()?.counters()?;
    format.print(&counters, || render(&counters))
}

fn render(counters: &Counters) -> String {
    let frames = counters.sent.iter().map(|(kind, sent)| {
        [kind.to_uppercase(), sent.to_string(), counters.received[kind].to_string()]
    });
    let totals = counters.totals().map(|(name, value)| [name.into(), value.to_string()]);
    let frames = table(["FRAME", "SENT", "RECEIVED"], frames);
    let mut text = format!("{frames}\n\n{}", table(["COUNTER", "VALUE"], totals));
    text.extend(advice::refusals(counters).map(|(name, cause)| format!("\n\n{name}: {cause}")));
    text
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn frames_are_named_by_their_kind_numbers() {
        let mut raw = hidra_uapi::Counters::new_zeroed();
        (raw.sent[1], raw.received[9], raw.sent[15], raw.views) = (11, 22, 33, 44);
        (raw.received[18], raw.rejected_key) = (55, 66);
        let text = render(&Counters::from(&raw));
        let rows: Vec<Vec<_>> = text.lines().map(|it| it.split_whitespace().collect()).collect();
        for row in
            ["JOIN 11 0", "PING 0 22", "REFUSE 33 0", "views 44", "ANSWER 0 55", "rejected_key 66"]
        {
            assert!(rows.contains(&row.split(' ').collect()), "{row} in {text}");
        }
        assert!(text.ends_with("the same key file"), "{text}");
    }
}

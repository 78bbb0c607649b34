//! How many times better than its peer HIDRA is in each row, and how many it should be.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::row::{rounded, Row};

const MET: RGBColor = RGBColor(0x2b, 0x7b, 0xba);
const MISSED: RGBColor = RGBColor(0xe0, 0x8a, 0x2e);
const LEAST: f64 = 0.2;
const ROW_PIXELS: u32 = 28;
const FONT: (&str, u32) = ("sans-serif", 16);

pub fn draw(rows: &[Row], path: &Path) -> Result<()> {
    let bars = Vec::from_iter(rows.iter().rev().filter_map(|row| {
        let target = row.target?;
        Some((row, target.advantage(row.ratio()?), target.wanted_advantage()))
    }));
    let most = bars.iter().map(|(_, got, wanted)| got.max(*wanted)).fold(10.0, f64::max);
    let area =
        SVGBackend::new(path, (900, 70 + ROW_PIXELS * bars.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .margin_left(380)
        .x_label_area_size(50)
        .build_cartesian_2d((LEAST..most * 1.5).log_scale(), 0.0..bars.len() as f64)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .x_label_formatter(&|times| format!("{times}×"))
        .x_desc("Times better than the peer. A black mark is the target.")
        .draw()?;
    for (place, &(row, got, wanted)) in bars.iter().enumerate() {
        let (plot, y) = (chart.plotting_area(), place as f64);
        let colour = if row.meets_target() == Some(true) { MET } else { MISSED };
        plot.draw(&Rectangle::new([(1.0, y + 0.2), (got.max(LEAST), y + 0.8)], colour.filled()))?;
        plot.draw(&PathElement::new(
            [(wanted, y + 0.1), (wanted, y + 0.9)],
            BLACK.stroke_width(2),
        ))?;
        let platform = format!("{:?}", row.platform).to_lowercase();
        let label = format!("{} ({platform}): {}×", row.name, rounded(got));
        let style = TextStyle::from(FONT).pos(Pos::new(HPos::Right, VPos::Center));
        area.draw_text(&label, &style, chart.backend_coord(&(LEAST, y + 0.5)))?;
    }
    Ok(area.present()?)
}

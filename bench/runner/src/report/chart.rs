//! An SVG chart with one bar for each ratio that has a target.

use crate::outcome::{Measured, Verdict};
use crate::rows::Goal;

const WIDTH: usize = 960;
const TOP: usize = 64;
const LINE_HEIGHT: usize = 20;
const SCALE: [f64; 6] = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0];

/// Where a ratio lies on the logarithmic axis.
fn x(ratio: f64) -> f64 {
    510.0 + 90.0 * ratio.clamp(SCALE[0], SCALE[SCALE.len() - 1]).log2()
}

pub fn svg(results: &[Measured]) -> String {
    let mut bars = String::new();
    let mut y = TOP;
    for result in results {
        for judgement in result.judgements() {
            let Goal::Times(target, peer) = &judgement.target.goal else {
                continue;
            };
            let (row, subject, baseline) = (&result.row.name, &judgement.target.subject, y + 12);
            bars += &format!(r#"<text x="16" y="{baseline}">{row}</text>"#);
            bars += &format!(r#"<text x="220" y="{baseline}">{subject} : {peer}</text>"#);
            bars += &bar(y, judgement.value, *target, judgement.verdict);
            y += LINE_HEIGHT;
        }
    }
    let grid = SCALE.map(|ratio| {
        let (x, label_y) = (x(ratio), TOP - 10);
        format!(
            r##"<path d="M{x} {TOP}V{y}" stroke="#d0d7de"/><text x="{x}" y="{label_y}" text-anchor="middle">{ratio}×</text>"##
        )
    });
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="16" y="26" font-size="15">How many times better than each peer. The black tick is the target.</text>
{grid}
{bars}</svg>
"#,
        height = y + 16,
        grid = grid.join("\n"),
    )
}

fn bar(y: usize, ratio: Option<f64>, target: f64, verdict: Verdict) -> String {
    let baseline = y + 12;
    let Some(ratio) = ratio else {
        return format!(
            "<text x=\"{}\" y=\"{baseline}\" fill=\"gray\">skipped</text>\n",
            x(1.0) + 6.0
        );
    };
    let (colour, note) =
        if verdict == Verdict::Met { ("#2f81c7", "") } else { ("#e0782c", " missed") };
    let (left, right) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
    let (width, tick, label) = (right - left, x(target), right.max(x(target)) + 6.0);
    format!(
        r#"<rect x="{left:.1}" y="{top}" width="{width:.1}" height="12" fill="{colour}"/><path d="M{tick:.1} {y}v16" stroke="black" stroke-width="2"/><text x="{label:.1}" y="{baseline}">{ratio:.2}{note}</text>
"#,
        top = y + 2,
    )
}

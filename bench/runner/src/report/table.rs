//! Results as text.

use crate::outcome::{Judgement, Measured, Outcome, Verdict};
use crate::rows::{Goal, Metric};

const FIGURES: [&str; 7] =
    ["Contender", "Headline", "Ops/CPU s", "Ops/s", "p50 µs", "p99 µs", "Busy"];

pub fn for_terminal(result: &Measured) -> String {
    let mut text = String::new();
    for cells in [FIGURES.map(String::from).into()].into_iter().chain(figure_cells(result)) {
        let aligned: String = cells[2..].iter().map(|cell| format!("{cell:>10}")).collect();
        text += format!("  {:<23}{:>20}{aligned}", cells[0], cells[1]).trim_end();
        text.push('\n');
    }
    for judgement in result.judgements() {
        let [subject, against, value, target, verdict] =
            target_cells(&judgement, result.row.metric);
        text += &format!("  {verdict:<8}{subject} : {against} = {value} (target {target})\n");
    }
    text
}

pub fn targets(results: &[Measured]) -> String {
    markdown(&["Subject", "Against", "Result", "Target", "Verdict"], results, |result| {
        result.judgements().map(|one| target_cells(&one, result.row.metric).into()).collect()
    })
}

pub fn figures(results: &[Measured]) -> String {
    markdown(&FIGURES, results, figure_cells)
}

fn markdown(
    heads: &[&str],
    results: &[Measured],
    lines: impl Fn(&Measured) -> Vec<Vec<String>>,
) -> String {
    let mut text =
        format!("| Row | {} |\n|{}\n", heads.join(" | "), " --- |".repeat(1 + heads.len()));
    for result in results {
        for cells in lines(result) {
            let cells: Vec<_> =
                cells.iter().map(|cell| cell.replace('|', "\\|").replace('<', "&lt;")).collect();
            text += &format!("| {} | {} |\n", result.row.name, cells.join(" | "));
        }
    }
    text
}

fn target_cells(judgement: &Judgement, metric: Metric) -> [String; 5] {
    let (against, value, target) = match &judgement.target.goal {
        Goal::Times(times, peer) => {
            (peer.as_str(), judgement.value.map(|ratio| format!("{ratio:.3}")), times.to_string())
        }
        Goal::AtMost(most) => {
            (metric.unit(), judgement.value.map(number), format!("at most {most}"))
        }
    };
    let verdict = match judgement.verdict {
        Verdict::Met => "met",
        Verdict::Missed => "MISSED",
        Verdict::Skipped => "skipped",
    };
    [&judgement.target.subject, against, value.as_deref().unwrap_or("-"), &target, verdict]
        .map(String::from)
}

fn figure_cells(result: &Measured) -> Vec<Vec<String>> {
    let metric = result.row.metric;
    let line = |name: &String, outcome: &Outcome| {
        let figure = |metric| outcome.median(metric).map(number).unwrap_or_default();
        let headline = match outcome {
            Outcome::Skipped(why) => format!("skipped: {why}"),
            Outcome::Failed(why) => format!("FAILED: {why}"),
            _ => format!("{} {}", figure(metric), metric.unit()),
        };
        let rates = outcome.median(Metric::PerSecond).zip(outcome.median(Metric::PerCpuSecond));
        let busy = rates.map(|(wall, cpu)| format!("{:.0}%", 100.0 * wall / cpu));
        let mut cells = vec![name.clone(), headline];
        cells.extend(
            [Metric::PerCpuSecond, Metric::PerSecond, Metric::P50, Metric::P99].map(figure),
        );
        cells.push(busy.unwrap_or_default());
        cells
    };
    let contenders = result.row.contenders.iter().zip(&result.outcomes);
    contenders.map(|(contender, outcome)| line(&contender.name, outcome)).collect()
}

fn number(value: f64) -> String {
    match value {
        1e6.. => format!("{:.2}M", value / 1e6),
        1e4.. => format!("{:.1}k", value / 1e3),
        1e2.. => format!("{value:.0}"),
        _ => format!("{value:.1}"),
    }
}

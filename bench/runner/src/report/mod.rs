//! The results, for the terminal, as Markdown and as a chart.

mod chart;
mod table;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::measure::Schedule;
use crate::outcome::{Measured, Verdict};
use crate::rows::Program;

pub use table::for_terminal;

/// Writes `results.md` and `results.svg` into `dir`.
pub fn write(dir: &Path, results: &[Measured], schedule: Schedule, descriptors: u64) -> Result<()> {
    let markdown = format!(
        "# Benchmark results\n\n{}; {descriptors} descriptors a process; {} rounds of {} ms.\n\n{}\n\
         A ratio is how many times better the subject is, as the median of the rounds.\n\n\
         ![Each ratio and its target](results.svg)\n\n## Targets\n\n{}\n\n{}\n## Figures\n\n{}",
        machine()?,
        schedule.rounds,
        schedule.slice.as_millis(),
        versions(results),
        summary(results),
        table::targets(results),
        table::figures(results),
    );
    fs::create_dir_all(dir)?;
    fs::write(dir.join("results.md"), markdown)?;
    Ok(fs::write(dir.join("results.svg"), chart::svg(results))?)
}

pub fn summary(results: &[Measured]) -> String {
    let [met, missed, skipped] = [Verdict::Met, Verdict::Missed, Verdict::Skipped].map(|verdict| {
        results.iter().flat_map(Measured::judgements).filter(|one| one.verdict == verdict).count()
    });
    let failed = results.iter().filter(|result| result.has_failure()).count();
    format!(
        "Targets: {met} met, {missed} missed, {skipped} skipped. Rows where a contender failed: {failed}."
    )
}

fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, name)| name);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!("{model}, {} cores, Linux {}", crate::os::cores()?.len(), kernel.trim()))
}

/// A list of the installed programs' versions. `Cargo.lock` has the other peers'.
fn versions(results: &[Measured]) -> String {
    let contenders = results.iter().flat_map(|result| &result.row.contenders);
    let programs: std::collections::BTreeSet<_> = contenders
        .filter_map(|contender| match contender.program {
            Program::Installed(name) => Some(name),
            Program::Spheromak | Program::Built(_) => None,
        })
        .collect();
    let version = |program| {
        let output = Command::new(program).arg("-v").output().ok()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat()).ok()?;
        Some(format!("- {}\n", text.lines().next()?))
    };
    programs.into_iter().filter_map(version).collect()
}

//! An application's own counters and gauges, which appear on the server's metrics page.
//!
//! ```
//! use spheromak::metrics::Metrics;
//! use spheromak::{Server, codec::Lines, from_fn};
//!
//! let metrics = Metrics::new();
//! let lines = metrics.counter("shop_lines_total", "Lines received.")?;
//! let count = from_fn(Lines::default(), move |_, _| lines.increment());
//! let server = Server::new().metrics(metrics).listen("127.0.0.1:0", count).start()?;
//! assert!(server.handle().stats().to_prometheus().contains("\nshop_lines_total 0\n"));
//! # Ok::<(), spheromak::Error>(())
//! ```

mod syntax;
mod values;

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::{Arc, Mutex};

pub use values::{Counter, Gauge};

use crate::lock::lock;

/// A series is never removed, so labels that peers choose must not add them without end.
const MOST_SERIES: usize = 10_000;

/// A set of counters and gauges. Its clones are the same set.
///
/// Give it to [`Server::metrics`](crate::Server::metrics), or use the one that every server has:
/// [`Reactor::metrics`](crate::Reactor::metrics).
///
/// Asking twice for one name with the same labels gives the same series, so each loop can ask for
/// itself. Asking takes a lock, and updating does not: keep what you are given. A set holds up to
/// 10,000 series.
#[derive(Clone, Debug, Default)]
pub struct Metrics(Arc<Mutex<Registry>>);

#[derive(Debug, Default)]
struct Registry {
    families: BTreeMap<String, Family>,
    series_count: usize,
}

/// The series that share a name.
#[derive(Debug)]
struct Family {
    /// Its `HELP` and `TYPE` lines.
    heading: Arc<str>,
    /// Each under its name and labels, as the page spells them.
    series: BTreeMap<Arc<str>, Series>,
}

#[derive(Clone, Debug)]
enum Series {
    Counter(Counter),
    Gauge(Gauge),
}

/// Why a counter or a gauge was refused. It displays as the name and what is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetricError {
    name: String,
    problem: String,
}

impl fmt::Display for MetricError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot add the metric {:?}: {}", self.name, self.problem)
    }
}

impl std::error::Error for MetricError {}

/// So that `?` works in [`Server::on_start`](crate::Server::on_start).
impl From<MetricError> for std::io::Error {
    fn from(error: MetricError) -> Self {
        Self::new(std::io::ErrorKind::InvalidInput, error)
    }
}

impl Metrics {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// A count that only rises. By Prometheus's convention its name ends in `_total`.
    ///
    /// A name has ASCII letters, digits and `_`, and starts neither with a digit nor with
    /// `spheromak_`. All uses of one name must agree on its kind and its `help`.
    pub fn counter(&self, name: &str, help: &str) -> Result<Counter, MetricError> {
        self.counter_with(name, help, &[])
    }

    /// Like [`counter`](Self::counter), for the series with these labels, each a name and a value.
    /// A value is any text of up to 1,024 bytes. The order of the labels does not matter.
    pub fn counter_with(
        &self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
    ) -> Result<Counter, MetricError> {
        match self.series(name, help, labels, "counter", || Series::Counter(Counter::new()))? {
            Series::Counter(counter) => Ok(counter),
            Series::Gauge(_) => unreachable!("the series of one name are of one kind"),
        }
    }

    /// A number that rises and falls. The rules for names are those of [`counter`](Self::counter).
    pub fn gauge(&self, name: &str, help: &str) -> Result<Gauge, MetricError> {
        self.gauge_with(name, help, &[])
    }

    /// Like [`gauge`](Self::gauge), with labels; see [`counter_with`](Self::counter_with).
    pub fn gauge_with(
        &self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
    ) -> Result<Gauge, MetricError> {
        match self.series(name, help, labels, "gauge", || Series::Gauge(Gauge::new()))? {
            Series::Gauge(gauge) => Ok(gauge),
            Series::Counter(_) => unreachable!("the series of one name are of one kind"),
        }
    }

    /// Finds a series, or adds the one that `make` returns.
    fn series(
        &self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        kind: &str,
        make: fn() -> Series,
    ) -> Result<Series, MetricError> {
        let refuse = |problem| MetricError { name: name.into(), problem };
        let key = syntax::series_name(name, labels).map_err(refuse)?;
        let heading = syntax::heading(name, help, kind);
        let Registry { families, series_count } = &mut *lock(&self.0);
        if let Some(family) = families.get(name) {
            if *family.heading != heading {
                return Err(refuse("it exists with another kind or another help text".into()));
            }
            if let Some(series) = family.series.get(&*key) {
                return Ok(series.clone());
            }
        }
        if *series_count == MOST_SERIES {
            return Err(refuse(format!("there are {MOST_SERIES} series; use fewer label values")));
        }
        *series_count += 1;
        let new_family = || Family { heading: heading.into(), series: BTreeMap::new() };
        let (family, series) = (families.entry(name.into()).or_insert_with(new_family), make());
        family.series.insert(key.into(), series.clone());
        Ok(series)
    }

    /// The present values, sorted by name and labels.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let read = |(name, series): (&Arc<str>, &Series)| match series {
            Series::Counter(counter) => (name.clone(), counter.get().into()),
            Series::Gauge(gauge) => (name.clone(), gauge.get().into()),
        };
        let read_all =
            |family: &Family| (family.heading.clone(), family.series.iter().map(read).collect());
        Snapshot(lock(&self.0).families.values().map(read_all).collect())
    }
}

/// A series's name and labels, and its value.
type Sample = (Arc<str>, i128);

/// Each family's heading, and its samples.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot(Vec<(Arc<str>, Vec<Sample>)>);

impl Snapshot {
    /// Appends the values in Prometheus's text format.
    pub(crate) fn write_to(&self, page: &mut String) {
        for (heading, samples) in &self.0 {
            page.push_str(heading);
            for (name, value) in samples {
                // Writing to a string cannot fail.
                _ = writeln!(page, "{name} {value}");
            }
        }
    }
}

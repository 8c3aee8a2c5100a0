//! The filters that a listener or a target gives to each of its connections.

use std::sync::Arc;

use super::Filter;
use super::stack::Stack;
use crate::Result;
use crate::panics::Guarded;

type MakeFilter = Arc<dyn Fn() -> Result<Box<dyn Filter>> + Send + Sync>;

/// Says how to make a connection's filters, and in which order they stack.
#[derive(Clone, Default)]
pub(crate) struct Recipe {
    at_wire: Option<MakeFilter>,
    /// The first of these is the nearest to the wire.
    others: Vec<MakeFilter>,
}

impl Recipe {
    /// Adds a filter on the handler's side of those that were added before.
    pub(crate) fn add<F: Filter>(&mut self, make: impl Fn() -> Result<F> + Send + Sync + 'static) {
        self.others.push(erase(make));
    }

    /// Sets the filter that is next to the wire, whatever else is added. It replaces an earlier one.
    #[cfg(feature = "tls")]
    pub(crate) fn add_at_wire<F: Filter>(
        &mut self,
        make: impl Fn() -> Result<F> + Send + Sync + 'static,
    ) {
        self.at_wire = Some(erase(make));
    }

    /// Makes one connection's filters, joined into one. A lone filter is returned as it is.
    pub(crate) fn make(&self) -> Result<Option<Box<dyn Filter>>> {
        let mut joined = None;
        for make in self.at_wire.iter().chain(&self.others) {
            let inner = make()?;
            joined = Some(match joined {
                Some(outer) => Box::new(Stack::new(outer, inner)),
                None => inner,
            });
        }
        Ok(joined)
    }
}

fn erase<F: Filter>(make: impl Fn() -> Result<F> + Send + Sync + 'static) -> MakeFilter {
    let make = Guarded::new(make);
    Arc::new(move || Ok(Box::new(make()?)))
}

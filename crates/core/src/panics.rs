//! Catching the panics of the user's code.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A panic that was caught. It displays as its message, quoted, since that may hold a peer's text.
pub(crate) struct Panic(Box<dyn Any + Send>);

#[inline]
pub(crate) fn catch<T>(run: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(run)).map_err(Panic)
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let formatted = self.0.downcast_ref::<String>().map(String::as_str);
        let literal = self.0.downcast_ref::<&str>().copied();
        write!(f, "{:?}", formatted.or(literal).unwrap_or("no message"))
    }
}

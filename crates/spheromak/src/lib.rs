//! A Reactor network framework.
#![forbid(unsafe_code)]
#![allow(dead_code)]

pub mod codec;
mod error;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "resp")]
pub mod resp;

pub use error::{CloseReason, Error, Result, SendError};

/// One connection, as a callback sees it.
pub struct Connection<'a>(&'a ());

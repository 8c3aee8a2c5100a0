//! A Reactor network framework. A few threads, each running one event loop, serve very many
//! connections and call your [`Handler`]s, which run unchanged on every [`Backend`].
//!
//! ```no_run
//! fn main() -> std::io::Result<()> {
//!     spheromak::serve("127.0.0.1:7000", |connection, bytes| {
//!         connection.send(bytes);
//!     })
//! }
//! ```
//!
//! Start at [`Server`] and [`Handler`]. A callback gets a [`Context`], which dereferences to its
//! [`Connection`], and that to the loop's [`Reactor`]. Other threads use a [`LoopHandle`], a
//! [`ConnHandle`] or a [`Ticket`].
//!
//! # Promises
//!
//! On every back end, and on default [`Limits`]:
//!
//! 1. A connection's replies leave in the order of its requests, also when some went to the pool. Each
//!    sender's messages and calls keep their order, wherever the receiver lives, and wait for nobody
//!    else's reply.
//! 2. [`close`](Connection::close) delivers what was queued, and a peer's half-close drops no reply.
//!    A [drain](Reactor::shutdown_server) answers all that had reached the server, and
//!    what its deadline cuts ends in a reset.
//! 3. Each open gets exactly one close, with its [reason](CloseReason), in bounded time after its peer
//!    has gone. A stale id reaches nobody.
//! 4. Memory is bounded: input pauses, senders are refused, and a peer that never reads is closed.
//! 5. One busy connection, timer or task cannot starve the rest. An idle loop uses no CPU.
//! 6. A panic in any code of yours closes one connection at most, and is logged and counted.
//! 7. [`Backend::Auto`] falls back to epoll where io_uring cannot be set up. A back end asked for by
//!    name works, or gives an error that names the cause.
//! 8. A call does what it says, or reports that it did not: by its result, by a callback, or else in
//!    the log and in [`Stats::ignored_calls`].
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

#[cfg(doctest)]
mod manual;

pub use spheromak_core::*;
#[cfg(feature = "http")]
pub use spheromak_http::http;
#[cfg(feature = "websocket")]
pub use spheromak_http::websocket;
// This module takes the place of the core's `backplane`, all of which it re-exports.
#[cfg(feature = "backplane")]
pub use spheromak_resp::backplane;
#[cfg(feature = "resp")]
pub use spheromak_resp::resp;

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
//! 1. Bytes leave in the order of the requests that caused them, also when some went to the pool.
//! 2. [`close`](Connection::close) delivers what was queued, and a peer's half-close drops no reply.
//! 3. Each open gets exactly one close, with its [reason](CloseReason). A stale id reaches nobody.
//! 4. Memory is bounded: input pauses, senders are refused, and a peer that never reads is closed.
//! 5. One busy connection, timer or task cannot starve the rest. An idle loop uses no CPU.
//! 6. A panic in a handler or a job closes that connection and is logged; the loop goes on.
//! 7. [`Backend::Auto`] falls back to epoll where io_uring cannot be set up. A back end asked for by
//!    name works, or gives an error that names the cause.
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

#[cfg(feature = "backplane")]
pub mod backplane;
mod buffer_pool;
mod carrier;
pub mod codec;
mod connection;
mod context;
mod debug;
mod endpoint;
mod error;
mod event_loop;
mod event_loop_thread;
mod filter;
mod group;
mod handler;
mod handles;
mod host;
#[cfg(feature = "http")]
pub mod http;
mod loop_context;
#[cfg(doctest)]
mod manual;
mod observer;
pub mod proxy_protocol;
mod reactor;
#[cfg(feature = "resp")]
pub mod resp;
mod server;
mod session;
mod settings;
mod slab;
mod stats;
#[cfg(feature = "testing")]
pub mod testing;
mod timers;
#[cfg(feature = "tls")]
pub mod tls;
mod topics;
mod watch;
#[cfg(feature = "websocket")]
pub mod websocket;

pub use bytes::Bytes;
pub use connection::{Backoff, Connection, LinkError, Reconnecting, Target};
pub use context::Context;
pub use endpoint::Endpoint;
pub use error::{CloseReason, Error, Result, SendError};
pub use event_loop::EventLoop;
pub use event_loop_thread::EventLoopThread;
pub use filter::Filter;
pub use group::ConnId;
pub use handler::{FnHandler, Handler, from_fn};
pub use handles::{ConnHandle, LoopHandle, Ticket};
pub use log;
pub use loop_context::LoopContext;
pub use observer::TopicObserver;
pub use reactor::Reactor;
pub use server::{
    Arrival, Balance, Listener, ListenerId, ParseBalanceError, Running, Server, serve,
};
pub use settings::{Limits, Settings};
pub use spheromak_driver::process::systemd_sockets;
pub use spheromak_driver::{
    Address, Backend, Interest, ParseBackendError, Poller, Ready, Socket, SocketOptions, Trigger,
    poller,
};
pub use stats::{LoopStats, Stats};
pub use timers::TimerId;
pub use topics::Lag;
pub use watch::{Channel, ChannelId, Datagram, DatagramHandler, Udp, UdpId, signal};

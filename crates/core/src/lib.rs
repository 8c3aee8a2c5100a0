//! The core of spheromak: event loops, connections, timers, topics, servers, codecs and filters.
//!
//! Programs depend on the crate `spheromak`, which re-exports everything here and adds the
//! application protocols. Those are built on this crate's public API alone, so a protocol of your
//! own can do whatever they do.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `tls` | TLS for listeners and outbound connections, by rustls |
//! | `testing` | A deterministic simulator |
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

pub mod backplane;
mod buffer_pool;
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
mod loop_context;
mod observer;
pub mod proxy_protocol;
mod reactor;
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

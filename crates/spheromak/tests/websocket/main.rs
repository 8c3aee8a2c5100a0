//! WebSocket: the codec alone, the server against a raw socket, and the client against both.
#![cfg(feature = "websocket")]

mod client;
mod codec;
mod deflate;
mod kinds;
mod server;
#[path = "../support/split.rs"]
mod split;
mod wire;

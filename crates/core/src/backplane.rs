//! Joining a server's topics to those of other nodes, through any carrier.
//!
//! A node is one server process. A backplane is what carries published messages between nodes.

use std::io;

use crate::{CloseReason, LoopContext, Server};

/// A way to carry topics between nodes, which [`Server::backplane`] takes.
///
/// A carrier learns what its node publishes and subscribes to as a
/// [`TopicObserver`](crate::TopicObserver). It delivers what other nodes have published with
/// [`Connection::publish_imported`](crate::Connection::publish_imported).
pub trait Carrier {
    /// Starts to carry the topics of all the server's loops, from the loop of `cx`.
    ///
    /// It does not wait for the other nodes. It calls `on_status` on this loop each time that they
    /// come into reach or go out of it.
    fn join<S: 'static>(
        self,
        cx: &mut LoopContext<S>,
        on_status: impl Fn(&mut LoopContext<S>, Status<'_>) + Send + Sync + 'static,
    ) -> io::Result<()>;
}

/// A change in a node's reach.
#[derive(Clone, Copy, Debug)]
pub enum Status<'a> {
    /// It is connected, and subscribed to all its topics.
    Up,
    /// It has lost the connection, or cannot make the first. Messages to and from other nodes are
    /// lost until it is up again.
    Down(&'a CloseReason),
}

impl<S: 'static> LoopContext<'_, S> {
    /// Joins the topics of all this server's loops to a backplane, which does its work on this
    /// loop. A server has one backplane at most.
    ///
    /// `on_status` runs on this loop each time that the other nodes come into reach or go out of it.
    pub fn backplane(
        &mut self,
        backplane: impl Carrier,
        on_status: impl Fn(&mut LoopContext<S>, Status<'_>) + Send + Sync + 'static,
    ) -> io::Result<()> {
        backplane.join(self, on_status)
    }
}

impl<S: 'static> Server<S> {
    /// Has the first loop join a backplane; see [`LoopContext::backplane`]. The server starts
    /// whether or not that is in reach.
    pub fn backplane(
        self,
        backplane: impl Carrier + Clone + Send + Sync + 'static,
        on_status: impl Fn(&mut LoopContext<S>, Status<'_>) + Clone + Send + Sync + 'static,
    ) -> Self {
        self.on_start(move |cx| match cx.loop_index() {
            0 => cx.backplane(backplane.clone(), on_status.clone()),
            _ => Ok(()),
        })
    }
}

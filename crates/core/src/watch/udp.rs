//! UDP sockets on a loop: a batch is received, handled and answered with a system call each way.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::net::{SocketAddr, UdpSocket};
use std::rc::Rc;
use std::time::Duration;

use spheromak_driver::datagram::{Inbound, Outbound, SendFailure};
use spheromak_driver::{Interest, Ready, Trigger, Watch};

use super::Watcher;
use super::udp_socket::{Opened, Udp};
use crate::timers::Timer;
use crate::{LoopContext, Reactor, Result, SendError};

const SENDS_PER_TURN: usize = 16;

/// The logic of one UDP socket. An error or a panic costs one datagram; the socket lives on.
///
/// ```
/// use spheromak::{Datagram, DatagramHandler, LoopContext, Result, Server};
///
/// struct Echo;
///
/// impl DatagramHandler for Echo {
///     fn on_datagram(&mut self, cx: &mut LoopContext, datagram: Datagram) -> Result<()> {
///         Ok(cx.send_datagram(datagram.socket, datagram.from, datagram.bytes)?)
///     }
/// }
///
/// let server = Server::new().udp("127.0.0.1:0", || Echo).start()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[allow(unused_variables)]
pub trait DatagramHandler<S = ()>: 'static {
    /// The socket is open. This comes before any other callback.
    fn on_open(&mut self, cx: &mut LoopContext<S>, socket: UdpId) {}

    /// A datagram has arrived. An error is logged.
    fn on_datagram(&mut self, cx: &mut LoopContext<S>, datagram: Datagram<'_>) -> Result<()>;

    /// A datagram was too large or could not be sent, or the connected peer has refused one.
    /// By default this logs.
    fn on_error(&mut self, cx: &mut LoopContext<S>, socket: UdpId, error: io::Error) {
        cx.reactor.log(log::Level::Warn, format_args!("UDP: {error}"));
    }

    /// A send was refused as [`SendError::Full`], and the queue is now empty.
    fn on_drain(&mut self, cx: &mut LoopContext<S>, socket: UdpId) {}
}

/// A received datagram.
#[derive(Debug)]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// The socket that it came to.
    pub socket: UdpId,
    /// Its sender.
    pub from: SocketAddr,
    /// Its payload, which may be empty.
    pub bytes: &'a mut [u8],
}

/// Names a UDP socket on the loop that has it. Once that is closed, the id reaches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UdpId {
    loop_index: u16,
    id: u64,
}

pub(super) struct Sender {
    socket: Rc<UdpSocket>,
    peer: Option<SocketAddr>,
    queue: Outbound,
    /// A callback, a timer or the wait for room will send what is queued.
    is_attended: bool,
    owes_drain: bool,
}

impl Drop for Sender {
    /// What the kernel takes without waiting still goes out.
    fn drop(&mut self) {
        while !self.queue.is_empty() {
            if self
                .queue
                .send(&self.socket)
                .is_err_and(|failure| failure.error.kind() == ErrorKind::WouldBlock)
            {
                break;
            }
        }
    }
}

struct Receiver<H, S> {
    socket: Rc<UdpSocket>,
    inbound: Inbound,
    limit: usize,
    handler: Guarded<H, S>,
    is_open: bool,
}

struct Guarded<H, S>(H, PhantomData<fn(S)>);

impl<H: DatagramHandler<S>, S: 'static> Guarded<H, S> {
    /// Does nothing once a callback has closed the socket.
    #[inline]
    fn call(
        &mut self,
        cx: &mut LoopContext<S>,
        socket: UdpId,
        run: impl FnOnce(&mut H, &mut LoopContext<S>) -> Result<()>,
    ) {
        let state = &mut *cx.state;
        if cx.reactor.sender(socket).is_some()
            && let Some(Err(error)) = cx.reactor.guard("a UDP handler", |reactor| {
                run(&mut self.0, &mut LoopContext { reactor, state })
            })
        {
            cx.reactor.log(
                log::Level::Warn,
                format_args!("a UDP handler failed: {:?}", error.to_string()),
            );
        }
    }

    fn tell(
        &mut self,
        cx: &mut LoopContext<S>,
        socket: UdpId,
        run: impl FnOnce(&mut H, &mut LoopContext<S>),
    ) {
        self.call(cx, socket, |handler, cx| {
            run(handler, cx);
            Ok(())
        });
    }

    fn fail(&mut self, cx: &mut LoopContext<S>, socket: UdpId, error: io::Error) {
        self.tell(cx, socket, |handler, cx| handler.on_error(cx, socket, error));
    }
}

impl<H: DatagramHandler<S>, S: 'static> Receiver<H, S> {
    fn receive(&mut self, cx: &mut LoopContext<S>, socket: UdpId) {
        let batch = match self.inbound.receive(&self.socket) {
            Ok(batch) => batch,
            Err(error) => return self.handler.fail(cx, socket, error),
        };
        for (from, bytes) in batch {
            let Some(bytes) = bytes else {
                let text =
                    format!("a datagram from {from} is over the limit of {} bytes", self.limit);
                self.handler.fail(cx, socket, io::Error::new(ErrorKind::InvalidData, text));
                continue;
            };
            self.handler.call(cx, socket, |handler, cx| {
                handler.on_datagram(cx, Datagram { socket, from, bytes })
            });
        }
    }

    /// Returns `None` if the socket has been closed.
    fn flush(&mut self, cx: &mut LoopContext<S>, socket: UdpId) -> Option<()> {
        for _ in 0..SENDS_PER_TURN {
            let sender = cx.sender(socket)?;
            if sender.queue.is_empty() {
                if !std::mem::take(&mut sender.owes_drain) {
                    break;
                }
                self.handler.tell(cx, socket, |handler, cx| handler.on_drain(cx, socket));
            } else if let Err(SendFailure { to, mut error }) = sender.queue.send(&self.socket) {
                if error.kind() == ErrorKind::WouldBlock {
                    break;
                }
                if let Some(to) = to {
                    error = io::Error::new(error.kind(), format!("cannot send to {to}: {error}"));
                }
                self.handler.fail(cx, socket, error);
            }
        }
        let sender = cx.sender(socket)?;
        let has_more = !sender.queue.is_empty() || sender.owes_drain;
        sender.is_attended = has_more;
        let interest = if has_more { Interest::all() } else { Interest::READ };
        if let Err(error) = cx.change_watch(socket.id, interest) {
            cx.sender(socket)?.is_attended = false;
            self.handler.fail(cx, socket, error);
        }
        Some(())
    }
}

impl<H: DatagramHandler<S>, S: 'static> Watcher for Receiver<H, S> {
    fn ready(
        mut self: Box<Self>,
        reactor: &mut Reactor,
        state: &mut dyn Any,
        id: u64,
        ready: Ready,
    ) -> Option<Box<dyn Watcher>> {
        let socket = UdpId { loop_index: reactor.index, id };
        let cx = &mut LoopContext::new(reactor, state);
        cx.sender(socket)?.is_attended = true;
        if !std::mem::replace(&mut self.is_open, true) {
            self.handler.tell(cx, socket, |handler, cx| handler.on_open(cx, socket));
        }
        if ready.intersects(Ready::READ | Ready::ERROR) {
            self.receive(cx, socket);
        }
        self.flush(cx, socket)?;
        Some(self)
    }
}

impl<S: 'static> LoopContext<'_, S> {
    /// Opens a UDP socket on this loop. It stays open until it is closed or the loop ends.
    pub fn udp(
        &mut self,
        udp: impl Into<Udp>,
        handler: impl DatagramHandler<S>,
    ) -> io::Result<UdpId> {
        let opened = udp.into().open(&self.group.host, 1)?.remove(0);
        self.serve_udp(opened, handler)
    }

    pub(crate) fn serve_udp(
        &mut self,
        Opened { socket, limit, .. }: Opened,
        handler: impl DatagramHandler<S>,
    ) -> io::Result<UdpId> {
        let (peer, socket) = (socket.peer_addr().ok(), Rc::new(socket));
        let watch =
            Watch { source: socket.clone(), interest: Interest::READ, trigger: Trigger::Level };
        let sender = Sender {
            socket: socket.clone(),
            peer,
            queue: Outbound::default(),
            is_attended: true,
            owes_drain: false,
        };
        let handler = Guarded(handler, PhantomData);
        let receiver =
            Receiver { socket, inbound: Inbound::new(limit), limit, handler, is_open: false };
        let id = self.add_watch(watch, Box::new(receiver), Some(sender))?;
        self.attend_udp(id);
        Ok(UdpId { loop_index: self.index, id })
    }
}

impl Reactor {
    /// Queues a datagram for `to`, which may be `None` on a connected socket. What the kernel then
    /// refuses is reported to the handler's `on_error`.
    ///
    /// A socket queues up to [`backlog_bytes`](crate::Limits::backlog_bytes). After
    /// [`SendError::Full`] its handler gets `on_drain`.
    #[inline]
    pub fn send_datagram(
        &mut self,
        socket: UdpId,
        to: impl Into<Option<SocketAddr>>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<(), SendError> {
        let limit = self.limits.backlog_bytes;
        let sender = self.sender(socket).ok_or(SendError::Gone)?;
        if sender.queue.weight() > limit {
            sender.owes_drain = true;
            return Err(SendError::Full);
        }
        // The BSDs refuse an address on a connected socket.
        sender.queue.push(to.into().filter(|&to| Some(to) != sender.peer), bytes.as_ref());
        if !std::mem::replace(&mut sender.is_attended, true) {
            self.attend_udp(socket.id);
        }
        Ok(())
    }

    /// The address that a UDP socket is bound to, while it is open.
    pub fn udp_addr(&mut self, socket: UdpId) -> Option<SocketAddr> {
        self.sender(socket)?.socket.local_addr().ok()
    }

    /// Sends what the kernel takes at once, and closes the socket. Returns whether it was open.
    pub fn close_udp(&mut self, socket: UdpId) -> bool {
        socket.loop_index == self.index && self.remove_watch(socket.id)
    }

    #[inline]
    fn sender(&mut self, socket: UdpId) -> Option<&mut Sender> {
        let entry =
            self.watches.entries.get_mut(&socket.id).filter(|_| socket.loop_index == self.index);
        entry?.sender.as_mut()
    }

    /// Has the socket served in the next turn, ready or not.
    fn attend_udp(&mut self, id: u64) {
        let attend =
            move |reactor: &mut Self, state: &mut dyn Any| reactor.ready(state, id, Ready::empty());
        self.add_timer(self.deadline_in(Duration::ZERO), Timer::Once(Box::new(attend)));
    }
}

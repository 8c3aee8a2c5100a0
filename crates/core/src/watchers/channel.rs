//! Any descriptor, its interest, its trigger mode, and whoever is told.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::rc::Rc;

use spheromak_driver::{Interest, Ready, Trigger, Watch, descriptor};

use crate::api::LoopContext;
use crate::callback::Watcher;
use crate::reactor::Reactor;
use crate::watch::ChannelId;

type OnReady<T, S> = Box<dyn FnMut(&mut LoopContext<S>, &mut T, ChannelId) -> io::Result<usize>>;
type OnEnd<T, S> = Box<dyn FnOnce(&mut LoopContext<S>, T)>;

/// A descriptor of any kind, such as a pipe, standard input, a timerfd or inotify, with callbacks
/// that do the reading and writing. Give it to [`LoopContext::watch`].
///
/// The channel ends when `on_read` reads nothing, when the other end has hung up and all its data
/// is read, on an error, and on a panic. So a dead descriptor never keeps the loop awake.
///
/// The descriptor's blocking mode is left alone. With a blocking one, read once a call. A source
/// with a buffer of its own must not keep bytes there, since only the kernel's are reported.
///
/// ```
/// use std::io::{Read, Write};
/// use spheromak::{Channel, EventLoop};
///
/// let (reader, mut writer) = std::io::pipe()?;
/// writer.write_all(b"hello")?;
/// drop(writer);
///
/// let mut event_loop = EventLoop::new(0)?;
/// let channel = Channel::new(reader)
///     .on_read(|cx, pipe, _| pipe.read(&mut [0; 4096]).inspect(|count| *cx.state() += count))
///     .on_close(|cx, _| cx.stop());
/// event_loop.context().watch(channel)?;
/// assert_eq!(event_loop.run()?, 5);
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "a channel does nothing until a loop watches it"]
pub struct Channel<T, S = ()> {
    source: T,
    interest: Option<Interest>,
    trigger: Trigger,
    on_read: Option<OnReady<T, S>>,
    on_write: Option<OnReady<T, S>>,
    on_error: Option<OnEnd<io::Error, S>>,
    on_close: Option<OnEnd<T, S>>,
}

impl<T: AsFd + 'static, S: 'static> Channel<T, S> {
    /// A level-triggered channel with no callbacks.
    pub fn new(source: T) -> Self {
        Self {
            source,
            interest: None,
            trigger: Trigger::Level,
            on_read: None,
            on_write: None,
            on_error: None,
            on_close: None,
        }
    }

    /// What to be told about at first. By default, what it has callbacks for.
    pub fn interest(self, interest: Interest) -> Self {
        Self { interest: Some(interest), ..self }
    }

    /// When to be told. poll and select have no [`Trigger::Edge`].
    pub fn trigger(self, trigger: Trigger) -> Self {
        Self { trigger, ..self }
    }

    /// Called when a read would not block. It returns what its last read did: `Ok(0)` is the end of
    /// input, and any error but `WouldBlock` and `Interrupted` ends the channel too.
    pub fn on_read(
        self,
        read: impl FnMut(&mut LoopContext<S>, &mut T, ChannelId) -> io::Result<usize> + 'static,
    ) -> Self {
        Self { on_read: Some(Box::new(read)), ..self }
    }

    /// Called when a write would not block. It returns what its last write did, and drops
    /// [`Interest::WRITE`] when it has no more.
    pub fn on_write(
        self,
        write: impl FnMut(&mut LoopContext<S>, &mut T, ChannelId) -> io::Result<usize> + 'static,
    ) -> Self {
        Self { on_write: Some(Box::new(write)), ..self }
    }

    /// Called before `on_close` if the descriptor or a callback has failed. By default the error is logged.
    pub fn on_error(self, callback: impl FnOnce(&mut LoopContext<S>, io::Error) + 'static) -> Self {
        Self { on_error: Some(Box::new(callback)), ..self }
    }

    /// Gets the source back when the channel has ended by itself, rather than by
    /// [`unwatch`](Reactor::unwatch) or with its loop.
    pub fn on_close(self, callback: impl FnOnce(&mut LoopContext<S>, T) + 'static) -> Self {
        Self { on_close: Some(Box::new(callback)), ..self }
    }

    /// Returns whether the channel goes on.
    fn serve(&mut self, cx: &mut LoopContext<S>, id: ChannelId, ready: Ready) -> io::Result<bool> {
        if cx.interest(id).contains(Interest::READ)
            && ready != Ready::WRITE
            && self.call(cx, id, Interest::READ)? == Some(0)
        {
            return Ok(false);
        }
        if cx.interest(id).contains(Interest::WRITE) && ready.contains(Ready::WRITE) {
            self.call(cx, id, Interest::WRITE)?;
        }
        if !ready.intersects(Ready::ERROR | Ready::HANG_UP) {
            return Ok(true);
        }
        let interest = cx.interest(id);
        if self.on_read.is_some() && descriptor::has_input(self.source.as_fd()) {
            // The rest is still to be read, now or after a pause. Writing would be reported for ever.
            if ready.contains(Ready::HANG_UP) && interest.contains(Interest::WRITE) {
                cx.set_interest(id, interest - Interest::WRITE)?;
            }
            return Ok(true);
        }
        let error =
            ready.contains(Ready::ERROR).then(|| descriptor::take_error(self.source.as_fd()));
        error.flatten().map_or(Ok(!ready.contains(Ready::HANG_UP)), Err)
    }

    /// Returns the callback's count, if it has one.
    fn call(
        &mut self,
        cx: &mut LoopContext<S>,
        id: ChannelId,
        kind: Interest,
    ) -> io::Result<Option<usize>> {
        let (callback, name) = match kind {
            Interest::READ => (&mut self.on_read, "on_read"),
            _ => (&mut self.on_write, "on_write"),
        };
        let Some(callback) = callback else {
            return Err(io::Error::other(format!(
                "the channel's interest needs an {name} callback"
            )));
        };
        match cx.guard("a channel's callback", |cx| callback(cx, &mut self.source, id)) {
            Some(Err(error))
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(None)
            }
            Some(result) => result.map(Some),
            None => Err(io::Error::other(format!("the channel's {name} panicked"))),
        }
    }
}

/// A channel that a loop watches.
struct Watched<T, S> {
    id: ChannelId,
    channel: Channel<T, S>,
}

impl<T: AsFd + 'static, S: 'static> Watcher for Watched<T, S> {
    fn ready(
        mut self: Box<Self>,
        reactor: &mut Reactor,
        state: &mut dyn Any,
        ready: Ready,
    ) -> Option<Box<dyn Watcher>> {
        let cx = &mut LoopContext::new(reactor, state);
        let outcome = self.channel.serve(cx, self.id, ready);
        if matches!(outcome, Ok(true)) {
            return Some(self);
        }
        // A callback may have done that itself, and then expects to hear no more.
        if !cx.unwatch(self.id) {
            return None;
        }
        let Channel { source, on_error, on_close, .. } = self.channel;
        match (outcome, on_error) {
            (Err(error), Some(on_error)) => {
                _ = cx.guard("a channel's callback", |cx| on_error(cx, error))
            }
            (Err(error), None) => {
                cx.log(log::Level::Warn, format_args!("a channel failed: {error}"))
            }
            (Ok(_), _) => {}
        }
        on_close?(cx, source);
        None
    }
}

impl<S: 'static> LoopContext<'_, S> {
    /// Watches a descriptor until the channel ends. It fails if the back end cannot give the
    /// channel's trigger mode.
    pub fn watch<T: AsFd + 'static>(&mut self, channel: Channel<T, S>) -> io::Result<ChannelId> {
        let mut served = Interest::empty();
        served.set(Interest::READ, channel.on_read.is_some());
        served.set(Interest::WRITE, channel.on_write.is_some());
        // The driver gets a duplicate, so that whatever a callback does to the source, its own stays open.
        let source = Rc::new(channel.source.as_fd().try_clone_to_owned()?);
        let watch = Watch {
            source,
            interest: channel.interest.unwrap_or(served),
            trigger: channel.trigger,
        };
        let (watches, toolbox) = self.watches_mut();
        let make_watcher = |id| Box::new(Watched { id: ChannelId(id), channel }) as _;
        watches.add(toolbox, watch, make_watcher).map(ChannelId)
    }
}

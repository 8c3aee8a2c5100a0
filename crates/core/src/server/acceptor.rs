//! Accepts clients, chooses a loop for each, and has its handler made there.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use spheromak_driver::socket::SocketFile;
use spheromak_driver::{Address, Stream};

use super::Placement;
use super::listener::{Bound, Listener};
use crate::filter::Recipe;
use crate::session::{self, Session};
use crate::{Handler, Reactor};

/// No event tells that descriptors have become free, so a failed listener tries again after this.
const RETRY: Duration = Duration::from_millis(50);

/// A listener that is accepting, from [`LoopContext::listen`](crate::LoopContext::listen).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerId {
    loop_index: u16,
    id: u64,
    address: Address,
}

impl ListenerId {
    /// The address that it is bound to.
    pub fn address(&self) -> &Address {
        &self.address
    }
}

/// What a listener's clients get.
pub(crate) struct Service {
    factory: Box<dyn Fn() -> Box<dyn Session> + Send + Sync>,
    filters: Recipe,
    proxy_protocol: bool,
}

impl Service {
    pub(crate) fn new<H: Handler<S>, S: 'static>(
        listener: &Listener,
        factory: impl Fn() -> H + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            factory: Box::new(move || session::boxed(factory())),
            filters: listener.filters.clone(),
            proxy_protocol: listener.proxy_protocol,
        })
    }
}

pub(crate) struct Acceptor {
    service: Arc<Service>,
    placement: Placement,
    address: Address,
    _file: Option<SocketFile>,
    /// The current run of failures has been logged.
    is_failing: bool,
}

impl Reactor {
    /// Closes a listener of this loop. Its connections go on. Returns whether it was open.
    pub fn stop_listening(&mut self, listener: &ListenerId) -> bool {
        let was_open =
            listener.loop_index == self.index && self.acceptors.remove(&listener.id).is_some();
        if was_open {
            self.driver.remove(listener.id);
        }
        was_open
    }

    pub(crate) fn close_acceptors(&mut self) {
        std::mem::take(&mut self.acceptors).into_keys().for_each(|id| self.driver.remove(id));
    }

    pub(crate) fn add_acceptor(
        &mut self,
        Bound { file, socket, address }: Bound,
        service: Arc<Service>,
        placement: Placement,
    ) -> io::Result<ListenerId> {
        if self.is_shutting_down() {
            return Err(io::Error::other("cannot listen: the server is shutting down"));
        }
        self.last_source += 1;
        let id = self.last_source;
        self.driver.listen(id, socket)?;
        self.acceptors.insert(
            id,
            Acceptor {
                service,
                placement,
                address: address.clone(),
                _file: file,
                is_failing: false,
            },
        );
        Ok(ListenerId { loop_index: self.index, id, address })
    }

    pub(crate) fn accepted(&mut self, state: &mut dyn Any, id: u64, client: io::Result<Stream>) {
        let Some(acceptor) = self.acceptors.get_mut(&id) else {
            return;
        };
        let was_failing = std::mem::replace(&mut acceptor.is_failing, client.is_err());
        let client = match client {
            Ok(client) => client,
            Err(error) => {
                if !was_failing {
                    let address = acceptor.address.clone();
                    self.log(
                        log::Level::Warn,
                        format_args!("cannot accept on {address}, so clients wait: {error}"),
                    );
                }
                self.later(RETRY, move |reactor| reactor.driver.resume_accepting(id));
                return;
            }
        };
        let (service, mut placement) =
            (acceptor.service.clone(), std::mem::take(&mut acceptor.placement));
        let index =
            self.guard("the balancing function", |reactor| placement.choose(reactor, &client));
        self.acceptors.entry(id).and_modify(|acceptor| acceptor.placement = placement);
        if let Some(index) = index {
            self.hand_to(state, index, client, service);
        }
    }

    fn hand_to(
        &mut self,
        state: &mut dyn Any,
        index: usize,
        client: Stream,
        service: Arc<Service>,
    ) {
        let limit = self.limits.connections.unwrap_or(usize::MAX);
        if self
            .group
            .accepted
            .fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1))
            .is_err()
        {
            self.counters().refused.add(1);
            return self.log(
                log::Level::Warn,
                format_args!("refused a client: the limit of {limit} connections is reached"),
            );
        }
        let port = &self.group.ports[index];
        self.group.add_load(index);
        let serve =
            move |reactor: &mut Self, state: &mut dyn Any| reactor.serve(state, client, &service);
        if index == self.loop_index() {
            serve(self, state);
        } else if port.post(serve, usize::MAX).is_err() {
            self.uncount_client(index);
        }
    }

    fn serve(&mut self, state: &mut dyn Any, client: Stream, service: &Service) {
        let make = |_: &mut Self| ((service.factory)(), service.filters.make());
        match self.guard("a handler's factory", make) {
            Some((session, Ok(filter))) => {
                return self.adopt(state, client, session, filter, service.proxy_protocol);
            }
            Some((_, Err(error))) => {
                self.log(log::Level::Error, format_args!("cannot make a filter: {error}"))
            }
            None => {}
        }
        self.uncount_client(self.loop_index());
    }
}

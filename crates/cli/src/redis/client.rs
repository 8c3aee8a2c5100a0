//! One connection: where each of its commands runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use spheromak::resp::{Arguments, Command, Commands, Protocol, Writer};
use spheromak::{Context, Handler, Result};

use super::channels;
use super::refusal::Refusal;
use super::reply::{Collected, Reply};
use super::store::{Keyspace, Store};
use super::table::{self, ClientFn, Run, StoreFn};
use super::transaction::{self, Transaction};

/// Pausing input cannot stop the commands that the pool already has, and each may fetch a large
/// value. So a connection is closed once their replies pile up to this.
const UNSENT_LIMIT_BYTES: usize = 1024 * 1024 * 1024;

pub struct Client {
    pub id: i64,
    pub name: Box<[u8]>,
    pub protocol: Protocol,
    /// Zero unless it is a subscriber.
    pub subscription_bytes: usize,
    /// `None` unless it watches keys or has sent `MULTI`.
    pub transaction: Option<Box<Transaction>>,
    pub store: Arc<Store>,
    /// `None` if commands run on the loop.
    lane: Option<Arc<Lane>>,
    /// Commands in the pool.
    running: u32,
    max_command_bytes: usize,
}

/// What a connection shares with its commands in the pool.
struct Lane {
    store: Arc<Store>,
    /// Replies that are on their way back to the loop.
    returning_bytes: AtomicUsize,
}

/// The connection that a command came from, and where the reply goes.
pub struct Caller<'a, 'cx> {
    pub cx: &'a mut Context<'cx, Client>,
    /// The reply to `EXEC`, if the command is part of a transaction.
    collected: Option<&'a mut Collected>,
}

impl<'a, 'cx> Caller<'a, 'cx> {
    /// A caller whose replies are appended to `replies` instead of being sent.
    pub fn collecting(cx: &'a mut Context<'cx, Client>, replies: &'a mut Collected) -> Self {
        Self { cx, collected: Some(replies) }
    }
}

impl Client {
    pub fn new(store: &Arc<Store>, uses_pool: bool, max_command_bytes: usize) -> Self {
        static NEXT_ID: AtomicI64 = AtomicI64::new(1);
        let lane = || Lane { store: store.clone(), returning_bytes: AtomicUsize::new(0) };
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            name: Box::default(),
            protocol: Protocol::Resp2,
            subscription_bytes: 0,
            transaction: None,
            store: store.clone(),
            lane: uses_pool.then(lane).map(Arc::new),
            running: 0,
            max_command_bytes,
        }
    }

    #[inline(always)]
    pub fn reply(&self, caller: &mut Caller<'_, '_>, write: impl FnOnce(&mut Writer<'_>)) {
        match &mut caller.collected {
            Some(replies) => Reply::collected_in(replies, self.protocol).write(write),
            None => self.write(caller.cx, write),
        }
    }

    /// Whether it could not tell most replies from messages.
    #[inline]
    pub fn is_resp2_subscriber(&self) -> bool {
        self.subscription_bytes > 0 && self.protocol == Protocol::Resp2
    }

    #[inline(always)]
    fn write(&self, cx: &mut Context<Self>, write: impl FnOnce(&mut Writer<'_>)) {
        cx.write_with(|out| write(&mut Writer::new(out, self.protocol)));
    }

    #[cold]
    fn refuse(&self, cx: &mut Context<Self>, refusal: &Refusal) {
        self.write(cx, |out| _ = out.error(&*refusal.0));
    }

    /// Says how the command is to run. After `MULTI` it queues the command, and what runs only
    /// says so.
    #[inline(always)]
    fn choose(&mut self, command: &Command<'_>) -> Result<Run, Refusal> {
        let spec = table::look_up(command)?;
        if self.is_resp2_subscriber() {
            return channels::while_subscribed(spec);
        }
        match &mut self.transaction {
            None => Ok(spec.run),
            Some(transaction) => transaction.admit(spec, command.clone()),
        }
    }

    fn run_on_pool(
        &mut self,
        cx: &mut Context<Self>,
        lane: Arc<Lane>,
        run: StoreFn,
        command: Command<'_>,
    ) {
        let (command, protocol) = (command.to_owned_command(), self.protocol);
        let job = move || {
            let mut reply = Collected::default();
            if lane.returning_bytes.load(Relaxed) > UNSENT_LIMIT_BYTES {
                return None;
            }
            let out = Reply::collected_in(&mut reply, protocol);
            answer(run, &lane.store, command.as_command().arguments(), out);
            lane.returning_bytes.fetch_add(reply.len(), Relaxed);
            Some((lane, reply))
        };
        self.running += 1;
        cx.offload(job, |me, cx, done| match done {
            Some((lane, reply)) if cx.queued_bytes() <= UNSENT_LIMIT_BYTES => {
                me.running -= 1;
                lane.returning_bytes.fetch_sub(reply.len(), Relaxed);
                reply.write_to(cx);
            }
            _ => cx.abort(),
        });
    }

    fn run_on_loop(&mut self, cx: &mut Context<Self>, run: ClientFn, command: Command<'_>) {
        if let Err(refusal) = run(self, &mut Caller { cx, collected: None }, command.arguments()) {
            self.refuse(cx, &refusal);
        }
    }

    /// Holds this command and all behind it until the pool has run those before it. Otherwise a
    /// subscriber could hear of a `PUBLISH` before the `SET` that it announces.
    fn run_behind_pool(cx: &mut Context<Self>, run: ClientFn, command: Command<'_>) {
        let command = command.to_owned_command();
        cx.pause();
        cx.offload(
            || (),
            move |me, cx, ()| {
                cx.resume();
                me.run_on_loop(cx, run, command.as_command());
            },
        );
    }
}

impl Handler for Client {
    type Codec = Commands;

    fn codec(&self) -> Commands {
        Commands::with_limit(self.max_command_bytes)
    }

    #[inline]
    fn on_message(&mut self, cx: &mut Context<Self>, command: Command<'_>) -> Result<()> {
        match (self.choose(&command), &self.lane) {
            (Ok(Run::Anywhere(run)), None) => {
                answer(run, &self.store, command.arguments(), Reply::to(cx, self.protocol));
            }
            (Ok(Run::Anywhere(run)), Some(lane)) => {
                self.run_on_pool(cx, lane.clone(), run, command)
            }
            (Ok(Run::OnLoop(run)), _) if self.running == 0 => self.run_on_loop(cx, run, command),
            (Ok(Run::OnLoop(run)), _) => Self::run_behind_pool(cx, run, command),
            (Err(refusal), _) => {
                let refusal = transaction::on_rejected(self, command, refusal);
                self.refuse(cx, &refusal);
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn answer(run: StoreFn, store: &Store, arguments: Arguments<'_>, mut out: Reply<'_, '_>) {
    let mut keyspace = Keyspace::shared(store);
    if let Err(refusal) = run(&mut keyspace, arguments, &mut out) {
        out.write(|out| _ = out.error(&*refusal.0));
    }
    out.finish(keyspace.moved_bytes());
}

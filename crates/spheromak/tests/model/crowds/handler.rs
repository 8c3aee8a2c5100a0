//! A handler that holds whatever its client tells it to, and the record of what became of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use spheromak::codec::Lines;
use spheromak::{Bytes, Charge, CloseReason, ConnId, Context, Handler, Lag, Result, Ticket};

/// The handler's own replies are made of this byte, and what others send to it of the next.
pub const OWN: u8 = b'o';
pub const FOREIGN: u8 = b'f';
/// The length of the one value that all handlers share, and of a topic's name.
pub const VALUE_BYTES: usize = 64 * 1024;
pub const TOPIC_BYTES: usize = 700;

static OWN_BYTES: [u8; 1 << 20] = [OWN; 1 << 20];
static FOREIGN_BYTES: [u8; 1 << 20] = [FOREIGN; 1 << 20];

/// What a client can ask for. Each is answered with an LF behind whatever else it sends.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    Ping,
    /// Reply with so many bytes, in pieces of that size.
    Copy {
        bytes: usize,
        piece_bytes: usize,
    },
    /// Reply with the shared value so many times.
    Share(usize),
    /// Take a ticket that stays unanswered until the end, so that later replies wait behind it.
    Wait,
    /// Reply with so many bytes from the pool.
    Offload(usize),
    /// Allocate and charge so many bytes.
    Keep(usize),
    Free,
    /// Subscribe to so many topics on which nothing is published.
    Join(usize),
    /// Subscribe to the topic that is flooded.
    Listen(Lag),
    /// Publish so many messages of that size on it.
    Flood {
        count: usize,
        bytes: usize,
    },
    /// Send so many bytes to another connection.
    Tell(ConnId, usize),
    Move(usize),
    /// Be busy in each of so many turns.
    Spin(usize),
}

impl Order {
    /// How many of the handler's own bytes it is answered with.
    pub fn reply_bytes(self) -> usize {
        match self {
            Self::Copy { bytes, .. } | Self::Offload(bytes) => bytes,
            Self::Share(count) => count * VALUE_BYTES,
            _ => 0,
        }
    }
}

#[derive(Default)]
pub struct Record {
    /// The orders, by the number that stands for one in a line.
    pub orders: Vec<Order>,
    /// By the client's port.
    pub guests: BTreeMap<u16, GuestRecord>,
    pub tickets: Vec<Ticket<Guest>>,
    /// Tickets are answered at once from now on.
    pub is_ending: bool,
}

#[derive(Clone, Copy)]
pub struct GuestRecord {
    pub id: ConnId,
    pub kept_bytes: usize,
    pub topics: usize,
    pub close_reason: Option<&'static str>,
}

#[derive(Clone)]
pub struct Shared {
    record: Arc<Mutex<Record>>,
    value: Bytes,
}

impl Shared {
    pub fn new() -> Self {
        Self { record: Arc::default(), value: Bytes::from_static(&OWN_BYTES[..VALUE_BYTES]) }
    }

    pub fn lock(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }
}

pub struct Guest {
    shared: Shared,
    port: u16,
    kept: Vec<(Vec<u8>, Charge)>,
}

impl Guest {
    pub fn new(shared: &Shared) -> Self {
        Self { shared: shared.clone(), port: 0, kept: Vec::new() }
    }

    fn obey(&mut self, cx: &mut Context<Self>, order: Order) -> Result<()> {
        match order {
            Order::Ping => {}
            Order::Copy { bytes, piece_bytes } => {
                OWN_BYTES[..bytes].chunks(piece_bytes).for_each(|piece| cx.write(piece))
            }
            Order::Share(count) => (0..count).for_each(|_| cx.write_shared(&self.shared.value)),
            Order::Wait if self.shared.lock().is_ending => {}
            Order::Wait => self.shared.lock().tickets.push(cx.ticket()),
            Order::Offload(bytes) => {
                cx.offload(move || bytes, |_, cx, bytes| cx.write(&OWN_BYTES[..bytes]))
            }
            Order::Keep(bytes) => {
                let charge = cx.charge(bytes)?;
                self.kept.push((Vec::with_capacity(bytes), charge));
            }
            Order::Free => self.kept.clear(),
            Order::Join(count) => {
                let first = cx.subscriptions().len();
                for number in first..first + count {
                    cx.subscribe(format!("{}{number:TOPIC_BYTES$}", self.port));
                }
            }
            Order::Listen(lag) => _ = cx.subscribe_with("flood", lag),
            Order::Flood { count, bytes } => {
                (0..count).for_each(|_| cx.publish("flood", &FOREIGN_BYTES[..bytes]))
            }
            Order::Tell(id, bytes) => _ = cx.send_to(id, &FOREIGN_BYTES[..bytes]),
            Order::Move(index) => cx.move_to(index % cx.loop_count()),
            Order::Spin(turns) => Self::spin(cx, turns),
        }
        Ok(())
    }

    fn spin(cx: &mut Context<Self>, turns: usize) {
        if turns > 0 {
            cx.after(Duration::ZERO, move |_, cx| Self::spin(cx, turns - 1));
        }
    }

    fn record(&self, cx: &Context<Self>, close_reason: Option<&'static str>) {
        let kept_bytes = self.kept.iter().map(|(_, charge)| charge.bytes()).sum();
        let topics = cx.subscriptions().filter(|topic| topic.len() > TOPIC_BYTES).count();
        let record = GuestRecord { id: cx.id(), kept_bytes, topics, close_reason };
        self.shared.lock().guests.insert(self.port, record);
    }
}

/// Lines of any length in, and bytes as they are out.
pub struct Orders(Lines);

impl Default for Orders {
    fn default() -> Self {
        Self(Lines::with_limit(1 << 30))
    }
}

impl spheromak::codec::Codec for Orders {
    type Frame<'a> = &'a str;

    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<spheromak::codec::Decoded<&'a str>> {
        self.0.decode(input)
    }
}

impl Handler for Guest {
    type Codec = Orders;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        self.port = cx.peer_addr().unwrap().port();
        self.record(cx, None);
    }

    /// A line is any number of spaces, and then an order's number.
    fn on_message(&mut self, cx: &mut Context<Self>, line: &str) -> Result<()> {
        let number: usize = line[line.rfind(' ').map_or(0, |space| space + 1)..].parse()?;
        let order = self.shared.lock().orders[number];
        self.obey(cx, order)?;
        cx.write("\n");
        self.record(cx, None);
        Ok(())
    }

    fn on_close(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        self.record(cx, Some(reason.label()));
    }
}

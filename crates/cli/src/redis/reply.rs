//! Where a command's reply goes.
//!
//! A reply is written in short steps, so that the server can count its memory as it grows, and
//! large values go into it by reference.

use std::mem;

use spheromak::resp::{Protocol, Writer};
use spheromak::{Bytes, Charge, CloseReason, Connection};

use super::store::Value;

/// The most that one step copies.
const STEP_BYTES: usize = 64 * 1024;
/// A collected reply takes up to this much before the memory budget is told.
const UNCHARGED_BYTES: usize = 1024;
/// Less work than this is not worth reporting to the loop.
const NOTABLE_WORK_BYTES: usize = 1024;

/// The reply to one command, as it is being written.
pub struct Reply<'a, 'cx> {
    destination: Destination<'a, 'cx>,
    protocol: Protocol,
    /// What it has copied so far.
    copied_bytes: usize,
}

enum Destination<'a, 'cx> {
    Connection(&'a mut Connection<'cx>),
    Collected(&'a mut Collected),
}

impl<'a, 'cx> Reply<'a, 'cx> {
    #[inline(always)]
    pub fn to(connection: &'a mut Connection<'cx>, protocol: Protocol) -> Self {
        Self { destination: Destination::Connection(connection), protocol, copied_bytes: 0 }
    }

    pub fn collected_in(collected: &'a mut Collected, protocol: Protocol) -> Self {
        Self { destination: Destination::Collected(collected), protocol, copied_bytes: 0 }
    }

    /// Adds a few short values.
    #[inline(always)]
    pub fn write(&mut self, write: impl FnOnce(&mut Writer<'_>)) {
        let protocol = self.protocol;
        self.append(
            #[inline(always)]
            |out| write(&mut Writer::new(out, protocol)),
        );
    }

    /// Adds a string of any length.
    #[inline(always)]
    pub fn bulk(&mut self, bytes: &[u8]) {
        if bytes.len() <= STEP_BYTES {
            return self.write(|out| _ = out.bulk(bytes));
        }
        self.bulk_in_steps(bytes);
    }

    /// Adds a stored value, or null.
    #[inline(always)]
    pub fn value(&mut self, value: Option<Value<'_>>) {
        match value {
            Some(Value::Shared(bytes)) => self.shared_bulk(bytes),
            _ => self.write(|out| _ = out.bulk_or_null(value.map(Value::bytes))),
        }
    }

    /// Whether nothing more will reach the client, so that a long reply need not be finished.
    pub fn is_in_vain(&self) -> bool {
        match &self.destination {
            Destination::Connection(connection) => connection.is_closing(),
            Destination::Collected(collected) => collected.is_refused(),
        }
    }

    /// Ends the reply. If it and the command's `other_work_bytes` came to much, the loop is told.
    #[inline(always)]
    pub fn finish(self, other_work_bytes: usize) {
        let work_bytes = self.copied_bytes + other_work_bytes;
        if work_bytes >= NOTABLE_WORK_BYTES
            && let Destination::Connection(connection) = self.destination
        {
            connection.note_work(work_bytes);
        }
    }

    #[inline(never)]
    fn bulk_in_steps(&mut self, bytes: &[u8]) {
        self.begin_bulk(bytes.len());
        for step in bytes.chunks(STEP_BYTES) {
            if self.is_in_vain() {
                return;
            }
            self.append(|out| out.extend_from_slice(step));
        }
        self.append(|out| out.extend_from_slice(b"\r\n"));
    }

    #[inline(never)]
    fn shared_bulk(&mut self, bytes: &Bytes) {
        self.begin_bulk(bytes.len());
        match &mut self.destination {
            Destination::Connection(connection) => connection.write_shared(bytes),
            Destination::Collected(collected) => collected.share(bytes),
        }
        self.append(|out| out.extend_from_slice(b"\r\n"));
    }

    fn begin_bulk(&mut self, length: usize) {
        self.append(|out| {
            out.push(b'$');
            out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            out.extend_from_slice(b"\r\n");
        });
    }

    #[inline(always)]
    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.copied_bytes += match &mut self.destination {
            Destination::Connection(connection) => connection.write_with(|out| counted(out, write)),
            Destination::Collected(collected) => collected.append(|out| counted(out, write)),
        };
    }
}

/// Lets `write` append, and returns how much that was.
#[inline(always)]
fn counted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> usize {
    let before = out.len();
    write(out);
    out.len() - before
}

/// Replies that cannot go to the connection yet: those of a transaction, and those made on the pool.
pub struct Collected {
    pieces: Vec<Piece>,
    /// The length of the pieces, and the memory that they take. A shared value takes none.
    piece_bytes: usize,
    piece_memory_bytes: usize,
    /// Follows the pieces. Most replies are only this.
    tail: Vec<u8>,
    /// `None` once the memory budget has refused the replies, which are then dropped.
    charge: Option<Charge>,
}

enum Piece {
    Copied(Vec<u8>),
    Shared(Bytes),
}

impl Collected {
    /// Replies for `connection`, which count in the memory budget as its own.
    pub fn new(connection: &mut Connection<'_>) -> Self {
        Self::with_charge(connection.charge(0).ok())
    }

    fn with_charge(charge: Option<Charge>) -> Self {
        Self { pieces: Vec::new(), piece_bytes: 0, piece_memory_bytes: 0, tail: Vec::new(), charge }
    }

    /// How long the replies are on the wire.
    pub fn len(&self) -> usize {
        self.piece_bytes + self.tail.len()
    }

    /// Sends the replies, or closes the connection if they have been refused.
    pub fn write_to(self, connection: &mut Connection<'_>) {
        if self.is_refused() {
            return connection.abort_with(CloseReason::OverBudget);
        }
        // The connection counts each piece again as it takes it over.
        drop(self.charge);
        for piece in self.pieces {
            match piece {
                Piece::Copied(bytes) if bytes.len() < STEP_BYTES => connection.write(bytes),
                Piece::Copied(bytes) => connection.write_shared(&bytes.into()),
                Piece::Shared(bytes) => connection.write_shared(&bytes),
            }
        }
        connection.write(self.tail);
    }

    fn is_refused(&self) -> bool {
        self.charge.is_none()
    }

    /// Lets `write` append and say how much that was. Returns that count.
    #[inline(never)]
    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
        if self.is_refused() {
            return 0;
        }
        if self.tail.len() >= STEP_BYTES {
            self.seal();
        }
        let count = write(&mut self.tail);
        let memory_bytes = self.piece_memory_bytes + self.tail.capacity();
        if let Some(charge) = &mut self.charge
            && memory_bytes > charge.bytes() + UNCHARGED_BYTES
            && charge.resize(memory_bytes).is_err()
        {
            *self = Self::with_charge(None);
        }
        count
    }

    fn share(&mut self, bytes: &Bytes) {
        if !self.is_refused() {
            self.seal();
            self.piece_bytes += bytes.len();
            self.piece_memory_bytes += size_of::<Piece>();
            self.pieces.push(Piece::Shared(bytes.clone()));
        }
    }

    fn seal(&mut self) {
        self.tail.shrink_to_fit();
        self.piece_bytes += self.tail.len();
        self.piece_memory_bytes += size_of::<Piece>() + self.tail.len();
        self.pieces.push(Piece::Copied(mem::take(&mut self.tail)));
    }
}

//! The `Date` header, formatted once a second on each thread.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use httpdate::HttpDate;

const LENGTH: usize = "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n".len();

type Line = [u8; LENGTH];

thread_local! {
    static LINE: Cell<Line> = const { Cell::new([0; LENGTH]) };
    static EXPIRY: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// `now` is the loop's time, which costs nothing to read.
#[inline]
pub fn line(now: Instant) -> Line {
    if EXPIRY.get().is_none_or(|expiry| expiry <= now) {
        refresh(now);
    }
    LINE.get()
}

#[cold]
fn refresh(now: Instant) {
    let time = SystemTime::now();
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut line: Line = [0; LENGTH];
    let date = HttpDate::from(UNIX_EPOCH + since_epoch);
    write!(&mut line[..], "Date: {date}\r\n").expect("a date has a fixed length");
    LINE.set(line);
    let spent = Duration::new(0, since_epoch.subsec_nanos());
    EXPIRY.set(Some(now + Duration::from_secs(1) - spent));
}

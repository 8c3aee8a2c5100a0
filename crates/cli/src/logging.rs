//! The command's log. Nothing that logs or panics ever waits for standard error.
//!
//! Standard error may be a pipe that nobody reads, or a terminal that is paused. So lines wait in a
//! bounded queue, and one thread writes them. What does not fit is dropped and counted.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, mem, panic, thread};

use spheromak::metrics::Counter;

const QUEUE_BYTES: usize = 1024 * 1024;
/// A flush gives up when standard error has taken no line for this long.
const FLUSH_STALL: Duration = Duration::from_secs(1);
/// A flush also gives up after this long in all.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// Dropping it waits, for a bounded time, until the lines logged so far are written.
#[must_use = "it is to be dropped at the exit"]
pub struct Logging(&'static Logger);

impl Logging {
    /// Becomes the process's logger, with the filter in `RUST_LOG`, and takes over panic messages.
    pub fn start() -> spheromak::Result<Self> {
        let filter = env::var("RUST_LOG").unwrap_or_else(|_| "info".into());
        let help = "Lines of the log that standard error did not take.";
        let logger: &Logger = Box::leak(Box::new(Logger {
            filter: env_filter::Builder::new().parse(&filter).build(),
            queue: Mutex::default(),
            has_lines: Condvar::new(),
            has_written: Condvar::new(),
            dropped: crate::metrics::own().counter("log_dropped_lines_total", help)?,
        }));
        thread::Builder::new().name("spheromak-log".into()).spawn(|| logger.write_lines())?;
        log::set_logger(logger).map_err(|error| error.to_string())?;
        log::set_max_level(logger.filter.filter());
        panic::set_hook(Box::new(|panic| logger.push(describe(panic))));
        Ok(Self(logger))
    }

    /// Says why the command fails, whatever the filter is. As the last line, it always has room.
    pub fn report_failure(&self, error: &spheromak::Error) {
        self.0.queue().push(Line::Text(format!("spheromak: {error}\n")));
        self.0.has_lines.notify_one();
    }
}

impl Drop for Logging {
    fn drop(&mut self) {
        log::Log::flush(self.0);
    }
}

struct Logger {
    filter: env_filter::Filter,
    queue: Mutex<Queue>,
    has_lines: Condvar,
    has_written: Condvar,
    dropped: Counter,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<Line>,
    /// The size of the lines, with the one that is being written.
    bytes: usize,
    /// Lines are dropped from when the queue is full until it is half empty. So a slow reader sees a
    /// few large gaps, rather than a note after each line.
    is_dropping: bool,
    /// The dropped lines that no note tells of yet.
    untold: u64,
}

enum Line {
    Text(String),
    /// The note that so many lines are missing.
    Gap(u64),
}

impl Line {
    fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Text(text) = self { text.capacity() } else { 0 }
    }
}

impl Queue {
    fn push(&mut self, line: Line) {
        self.bytes += line.bytes();
        self.lines.push_back(line);
    }
}

impl Logger {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, text: String) {
        let mut queue = self.queue();
        queue.is_dropping |= queue.bytes >= QUEUE_BYTES;
        if queue.is_dropping {
            queue.untold += 1;
            self.dropped.increment();
        } else {
            queue.push(Line::Text(text));
            self.has_lines.notify_one();
        }
    }

    fn write_lines(&self) {
        loop {
            let line = self.next_line();
            let result = match &line {
                Line::Text(text) => write_whole(text),
                Line::Gap(count) => write_whole(&format!(
                    "spheromak: warn: dropped {count} lines that standard error did not take\n"
                )),
            };
            let mut queue = self.queue();
            queue.bytes -= line.bytes();
            queue.is_dropping &= queue.bytes > QUEUE_BYTES / 2;
            match (result, line) {
                (Ok(()), _) if queue.untold > 0 && !queue.is_dropping => {
                    let count = mem::take(&mut queue.untold);
                    queue.push(Line::Gap(count));
                }
                (Ok(()), _) => {}
                (Err(_), Line::Gap(count)) => queue.untold += count,
                (Err(_), Line::Text(_)) => {
                    queue.untold += 1;
                    self.dropped.increment();
                }
            }
            self.has_written.notify_all();
        }
    }

    fn next_line(&self) -> Line {
        let mut queue = self.queue();
        loop {
            match queue.lines.pop_front() {
                Some(line) => return line,
                None => queue = self.has_lines.wait(queue).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        self.filter.enabled(metadata)
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.filter.matches(record) {
            self.push(match record.level() {
                log::Level::Info => format!("spheromak: {}\n", record.args()),
                level => {
                    format!("spheromak: {}: {}\n", level.as_str().to_lowercase(), record.args())
                }
            });
        }
    }

    fn flush(&self) {
        let (deadline, mut queue) = (Instant::now() + FLUSH_LIMIT, self.queue());
        while queue.bytes > 0 && Instant::now() < deadline {
            let waited = self.has_written.wait_timeout(queue, FLUSH_STALL);
            let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            if wait.timed_out() {
                return;
            }
            queue = guard;
        }
    }
}

/// Writes to standard error, and waits even if another process has made that non-blocking.
fn write_whole(text: &str) -> io::Result<()> {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        match io::stderr().write(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => rest = &rest[count..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                thread::sleep(Duration::from_millis(10));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// What Rust would print for a panic, straight to standard error from the thread that panics.
fn describe(panic: &panic::PanicHookInfo<'_>) -> String {
    let (thread, backtrace) = (thread::current(), Backtrace::capture());
    let text = format!("spheromak: error: thread {} {panic}\n", thread.name().unwrap_or("?"));
    match backtrace.status() {
        BacktraceStatus::Captured => format!("{text}{backtrace}"),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{self, Child, Command, Stdio};

    use super::*;

    const CHILD: &str = "SPHEROMAK_LOGGING_CHILD";
    const PASSED: i32 = 42;

    /// Runs `body` in a process of its own, which has this logger.
    fn spawn(body: impl FnOnce(&Logging)) -> Child {
        if env::var_os(CHILD).is_some() {
            body(&Logging::start().unwrap());
            process::exit(PASSED);
        }
        Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .envs([(CHILD, "1"), ("RUST_BACKTRACE", "0"), ("RUST_LOG", "info")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    #[test]
    fn panics_do_not_wait_for_a_standard_error_that_nobody_reads() {
        let mut child = spawn(|logging| {
            for _ in 0..2000 {
                panic::catch_unwind(|| panic!("on purpose {}", "!".repeat(1000))).unwrap_err();
            }
            assert!(logging.0.dropped.get() > 0);
        });
        assert_eq!(child.wait().unwrap().code(), Some(PASSED));
        let log = io::read_to_string(child.stderr.unwrap()).unwrap();
        assert!(log.contains("panicked at") && log.contains("on purpose"), "{log}");
    }

    #[test]
    fn each_line_is_written_in_order_or_else_counted_where_it_is_missing() {
        let mut child = spawn(|_| {
            (0..3000).for_each(|number| log::info!("{number:01000}"));
            println!("all are logged");
            io::read_to_string(io::stdin()).unwrap();
        });
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(output.any(|line| line.unwrap().contains("all are logged")));
        drop(child.stdin.take());
        let (mut next, mut gaps) = (0, 0);
        for line in io::read_to_string(child.stderr.take().unwrap()).unwrap().lines() {
            if let Some(note) = line.strip_prefix("spheromak: warn: dropped ") {
                next += note.split(' ').next().unwrap().parse::<usize>().unwrap();
                gaps += 1;
            } else {
                assert_eq!(line, format!("spheromak: {next:01000}"));
                next += 1;
            }
        }
        assert_eq!((next, gaps, child.wait().unwrap().code()), (3000, 1, Some(PASSED)));
    }
}

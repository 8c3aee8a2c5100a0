use std::fs::{self, File};
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use spheromak::signal::{SIGKILL, SIGUSR1, SIGUSR2};
use spheromak::{Channel, ChannelId, Interest, Trigger};

use crate::bare;
use crate::rig::{self, MIB, Rig, Served, count, note, notes};

/// Notes its error and its close.
fn noting<T: AsFd + 'static>(source: T) -> Channel<T> {
    Channel::new(source)
        .on_error(|_, error| note(format!("{:?}", error.kind())))
        .on_close(|_, _| note("closed"))
}

/// Also reads and notes one byte a call.
fn bytewise<T: AsFd + Read + 'static>(source: T) -> Channel<T> {
    noting(source).on_read(|_, source, _| {
        let mut byte = [0];
        source
            .read(&mut byte)
            .inspect(|&count| byte[..count].iter().for_each(|&byte| note(byte as char)))
    })
}

fn watch_pipe(
    server: &Served,
    text: &str,
    make: impl FnOnce(PipeReader) -> Channel<PipeReader> + Send + 'static,
) -> (PipeWriter, ChannelId) {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(text.as_bytes()).unwrap();
    (writer, server.run(|cx| cx.watch(make(reader))).unwrap())
}

#[track_caller]
fn settles_at(rig: &Rig, expected: &[&str]) {
    rig.until("the notes are made", || notes().len() >= expected.len());
    rig.assert_asleep();
    assert_eq!(notes(), expected);
}

#[test]
fn all_data_is_read_before_a_hang_up_closes_the_channel() {
    rig::on_tcp(|rig| {
        let server = bare(rig);
        let (_, id) = watch_pipe(&server, "abc", bytewise);
        settles_at(rig, &["a", "b", "c", "closed"]);
        assert!(!server.run(move |cx| cx.unwatch(id)));
    });
}

#[test]
fn a_regular_file_is_read_to_its_end() {
    rig::on_tcp(|rig| {
        let path = rig.folder().join("input");
        fs::write(&path, "ab").unwrap();
        bare(rig).run(|cx| cx.watch(bytewise(File::open(path).unwrap()))).unwrap();
        settles_at(rig, &["a", "b", "closed"]);
    });
}

#[test]
fn a_paused_channel_keeps_its_data_through_a_hang_up_and_does_not_spin() {
    rig::on_tcp(|rig| {
        let server = bare(rig);
        let (_, id) = watch_pipe(&server, "ab", |pipe| bytewise(pipe).interest(Interest::empty()));
        settles_at(rig, &[]);
        assert!(server.run(move |cx| cx.set_interest(id, Interest::READ)).unwrap());
        settles_at(rig, &["a", "b", "closed"]);
    });
}

#[test]
fn a_one_shot_channel_reports_once_for_each_arming() {
    rig::on_tcp(|rig| {
        let server = bare(rig);
        let (writer, id) =
            watch_pipe(&server, "ab", |pipe| bytewise(pipe).trigger(Trigger::OneShot));
        let rearm = || assert!(server.run(move |cx| cx.rearm(id)).unwrap());
        settles_at(rig, &["a"]);
        rearm();
        settles_at(rig, &["a", "b"]);
        rearm();
        drop(writer);
        settles_at(rig, &["a", "b", "closed"]);
    });
}

#[test]
fn a_one_shot_channel_hears_of_reading_and_writing_at_once() {
    rig::on_tcp(|rig| {
        let server = bare(rig);
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(b"a").unwrap();
        let write = |_: &mut spheromak::LoopContext, socket: &mut UnixStream, _| {
            socket.write(b"z").inspect(|_| note("wrote"))
        };
        let id = server
            .run(move |cx| cx.watch(bytewise(ours).on_write(write).trigger(Trigger::OneShot)))
            .unwrap();
        settles_at(rig, &["a", "wrote"]);
        assert!(server.run(move |cx| cx.unwatch(id)));
    });
}

#[test]
fn edge_triggering_reports_arrivals_only_or_is_refused_by_name() {
    rig::on_tcp(|rig| {
        let server = bare(rig);
        let (reader, mut writer) = io::pipe().unwrap();
        let watched = server.run(|cx| cx.watch(bytewise(reader).trigger(Trigger::Edge)));
        if let name @ ("poll" | "select") = rig.backend().name() {
            let error = watched.unwrap_err();
            assert_eq!(error.to_string(), format!("the {name} back end has no edge triggering"));
            return;
        }
        writer.write_all(b"abc").unwrap();
        settles_at(rig, &["a"]);
        writer.write_all(b"d").unwrap();
        settles_at(rig, &["a", "b"]);
        let id = watched.unwrap();
        assert!(server.run(move |cx| cx.unwatch(id)));
    });
}

#[test]
fn a_writer_fills_a_socket_as_it_drains_and_then_drops_its_interest() {
    rig::on_tcp(|rig| {
        let server = bare(rig);
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let (bytes, mut written) = (rig::pattern(0..2 * MIB), 0);
        let watch = move |cx: &mut spheromak::LoopContext| {
            cx.watch(bytewise(ours).on_write(move |cx, socket, id| {
                written += socket.write(&bytes[written..])?;
                if written == bytes.len() {
                    cx.set_interest(id, Interest::READ)?;
                }
                Ok(written)
            }))
        };
        server.run(watch).unwrap();
        let mut received = vec![0; 2 * MIB];
        theirs.read_exact(&mut received).unwrap();
        rig::assert_pattern(&received, 0);
        settles_at(rig, &[]);
        drop(theirs);
        settles_at(rig, &["closed"]);
    });
}

#[test]
fn a_pipe_with_no_reader_is_an_error_and_then_a_close() {
    rig::on_tcp(|rig| {
        let writer = io::pipe().unwrap().1;
        bare(rig)
            .run(|cx| cx.watch(noting(writer).on_write(|_, pipe, _| pipe.write(b"a"))))
            .unwrap();
        settles_at(rig, &["BrokenPipe", "closed"]);
    });
}

#[test]
fn a_panic_or_a_missing_callback_ends_that_channel_only() {
    rig::on_tcp(|rig| {
        let server = bare(rig);
        let (mut healthy, _) = watch_pipe(&server, "", bytewise);
        let _panics =
            watch_pipe(&server, "a", |pipe| noting(pipe).on_read(|_, _, _| panic!("on purpose")));
        let _deaf = watch_pipe(&server, "a", |pipe| noting(pipe).interest(Interest::READ));
        settles_at(rig, &["Other", "closed", "Other", "closed"]);
        assert!(rig::logged().iter().any(|line| line.contains("on purpose")));
        healthy.write_all(b"h").unwrap();
        rig.until_noted("h");
    });
}

#[test]
fn a_channel_that_is_unwatched_in_a_batch_hears_nothing_and_its_id_reaches_nobody() {
    rig::on_tcp(|rig| {
        let server = bare(rig);
        let (mut second, stale) = watch_pipe(&server, "", bytewise);
        let (mut first, _) = watch_pipe(&server, "", move |pipe| {
            Channel::new(pipe).on_read(move |cx, _, own| {
                note(cx.unwatch(stale) && cx.unwatch(own));
                Ok(0)
            })
        });
        server.holding(|| [&mut first, &mut second].map(|pipe| pipe.write_all(b"a").unwrap()));
        rig.until_noted("true");
        let (mut third, _) = watch_pipe(&server, "", bytewise);
        assert!(
            !server
                .run(move |cx| cx.set_interest(stale, Interest::empty()).unwrap()
                    || cx.unwatch(stale))
        );
        third.write_all(b"c").unwrap();
        rig.until_noted("c");
        // The back end decides which of the two came first.
        assert!(notes().ends_with(&["true".into(), "c".into()]), "{:?}", notes());
    });
}

#[test]
fn signals_arrive_on_the_loop_also_after_a_panic() {
    rig::on_tcp(|rig| {
        let server = bare(rig);
        let panics = |_: &mut spheromak::LoopContext| {
            note("one");
            panic!("on purpose");
        };
        let ids = server.run(move |cx| {
            [cx.on_signal(SIGUSR1, panics), cx.on_signal(SIGUSR2, |_| note("two"))]
                .map(Result::unwrap)
        });
        for (signal, text, times) in [(SIGUSR1, "one", 1), (SIGUSR2, "two", 1), (SIGUSR1, "one", 2)]
        {
            signal_hook::low_level::raise(signal).unwrap();
            rig.until("the signal arrives", || count(text) == times);
        }
        assert_eq!(server.run(move |cx| ids.map(|id| cx.unwatch(id))), [true; 2]);
        for impossible in [SIGKILL, 1000] {
            let error = server.run(move |cx| cx.on_signal(impossible, |_| {})).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_timerfd_and_inotify_are_watched_like_any_other_descriptor() {
    use rustix::fs::inotify;
    use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

    rig::on_tcp(|rig| {
        let server = bare(rig);
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK)
            .unwrap();
        let soon = Itimerspec {
            it_interval: Timespec::default(),
            it_value: rig::ms(1).try_into().unwrap(),
        };
        rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &soon).unwrap();
        let changes = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&changes, rig.folder(), inotify::WatchFlags::CREATE).unwrap();
        for (source, name) in [(timer, "timer"), (changes, "inotify")] {
            let read_once = move |cx: &mut spheromak::LoopContext, file: &mut File, id| {
                cx.unwatch(id);
                file.read(&mut [0; 512]).inspect(|_| note(name))
            };
            server
                .run(move |cx| cx.watch(Channel::new(File::from(source)).on_read(read_once)))
                .unwrap();
        }
        settles_at(rig, &["timer"]);
        fs::write(rig.folder().join("new"), "").unwrap();
        settles_at(rig, &["timer", "inotify"]);
    });
}

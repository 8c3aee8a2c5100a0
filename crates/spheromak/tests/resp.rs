//! RESP's codecs and writer, with no loop. Every input is also fed split at every offset.
#![cfg(feature = "resp")]

#[path = "support/split.rs"]
mod split;

use spheromak::codec::{Codec, Decoded, Message};
use spheromak::resp::{Command, Commands, Protocol, Replies, Value, Writer, parse_integer};
use split::{Ending, Outcome, drive, every_way};

/// A command's words, with `|` between them.
fn show(command: Command<'_>) -> String {
    let copy = command.to_owned_command();
    assert_eq!(copy.as_command().name(), command.name());
    assert!(copy.as_command().arguments().eq(command.arguments()));
    let words = [command.name()].into_iter().chain(command.arguments());
    Vec::from_iter(words.map(|word| word.escape_ascii().to_string())).join("|")
}

fn show_value(value: Value<'_>) -> String {
    let list = |values| Vec::from_iter(Iterator::map(values, show_value)).join(" ");
    match value {
        Value::Simple(text) => format!("+{}", text.escape_ascii()),
        Value::Error(text) => format!("-{}", text.escape_ascii()),
        Value::Bulk(text) => format!("${}", text.escape_ascii()),
        Value::Verbatim { format, text } => {
            format!("{}={}", format.escape_ascii(), text.escape_ascii())
        }
        Value::Array(values) => format!("[{}]", list(values)),
        Value::Map(values) => format!("map[{}]", list(values)),
        Value::Set(values) => format!("set[{}]", list(values)),
        Value::Push(values) => format!("push[{}]", list(values)),
        scalar => format!("{scalar:?}"),
    }
}

fn commands(input: &[u8]) -> Outcome<String> {
    every_way(Commands::default, input, show)
}

fn replies(input: &[u8]) -> Outcome<String> {
    every_way(Replies::default, input, show_value)
}

fn protocol_error(what: &str) -> Ending {
    Ending::Error(format!("Protocol error: {what}"))
}

fn written(protocol: Protocol, write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut Writer::new(&mut out, protocol));
    out
}

#[test]
fn arrays_and_inline_commands_mix_and_blanks_are_skipped() {
    let outcome = commands(
        b"*3\r\n$3\r\nSET\r\n$0\r\n\r\n$4\r\n\r\n\0*\r\n\r\n \t\nping\n*0\r\n*-1\r\n  get \t k \r\n*1\r\n$4\r\nQUIT\r\n",
    );
    assert_eq!(outcome.frames, [r"SET||\r\n\x00*", "ping", "get|k", "QUIT"]);
    assert_eq!(outcome.ending, Ending::Clean);
    assert_eq!(outcome.sent, b"");
}

#[test]
fn inline_commands_are_unquoted_as_redis_does() {
    for (line, words) in [
        (r#"a "b c" '' d"e f""#, "a|b c||de f"),
        (r#"a "\x41\xZZ\q\a\b\n\r\t\\\"""#, r#"a|AxZZq\x07\x08\n\r\t\\\""#),
        (r#"a 'b\'c\n"'"#, r#"a|b\'c\\n\""#),
        (r"a b\n", r"a|b\\n"),
    ] {
        assert_eq!(commands(format!("{line}\r\n").as_bytes()).frames, [words]);
    }
}

#[test]
fn malformed_commands_get_an_error_reply_behind_the_good_ones() {
    for (input, what) in [
        ("*x\r\n", "invalid multibulk length"),
        ("*01\r\n", "invalid multibulk length"),
        ("*+1\r\n", "invalid multibulk length"),
        ("*1\n", "invalid multibulk length"),
        ("*2147483648\r\n", "invalid multibulk length"),
        ("*111111111111111111111111", "invalid multibulk length"),
        ("*1\r\n:1\r\n", "expected '$', got ':'"),
        ("*1\r\n\r\n", "expected '$', got ' '"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$04\r\n", "invalid bulk length"),
        ("*1\r\n$536870913\r\n", "invalid bulk length"),
        ("*1\r\n$9223372036854775807\r\n", "invalid bulk length"),
        ("*1\r\n$3\r\nPING\r\n", "no CRLF behind a bulk string"),
        ("echo \"a\r\n", "unbalanced quotes in request"),
        ("echo \"a\\\n", "unbalanced quotes in request"),
        ("echo 'a'b\r\n", "unbalanced quotes in request"),
        ("POST / HTTP/1.1\r\n", "this is an HTTP request"),
        ("host: localhost\r\n", "this is an HTTP request"),
    ] {
        let outcome = commands(format!("PING\r\n{input}PING\r\n").as_bytes());
        assert_eq!(outcome.frames, ["PING"], "{input:?}");
        assert_eq!(
            outcome.sent,
            format!("-ERR Protocol error: {what}\r\n").as_bytes(),
            "{input:?}"
        );
    }
}

#[test]
fn a_command_cut_short_is_not_run() {
    for input in ["DEL user:1", "*2\r\n$3\r\nDEL\r\n$6\r\nuser:1"] {
        let outcome = commands(input.as_bytes());
        assert_eq!((outcome.frames.len(), outcome.ending), (0, Ending::Incomplete));
    }
}

#[test]
fn a_command_may_fill_its_limit_and_no_more() {
    let wire = written(Protocol::Resp2, |out| _ = out.command(&["ECHO", &"x".repeat(100)]));
    let within = |limit| every_way(|| Commands::with_limit(limit), &wire.repeat(2), show);
    assert_eq!(within(wire.len()).frames.len(), 2);
    assert_eq!(within(wire.len() - 1).ending, protocol_error("invalid bulk length"));

    let line = "x".repeat(64 * 1024);
    assert_eq!(commands(format!("{line}\r\n").as_bytes()).frames, [&*line]);
    for ending in ["x", "x\n"] {
        let outcome = commands(format!("{line}{ending}").as_bytes());
        assert_eq!(outcome.ending, protocol_error("too big inline request"));
    }
}

#[test]
fn arguments_come_singly_or_in_arrays() {
    let (mut codec, mut input) = (Commands::default(), *b"mSet a 1 b\n");
    let Ok(Decoded::Frame(command, _)) = codec.decode(&mut input) else {
        panic!("a whole line is a command");
    };
    assert!(command.is("MSET") && !command.is("SET"));
    assert_eq!(command.arguments().exactly::<2>(), None);
    let mut arguments = command.arguments();
    assert_eq!(arguments.next_array(), Some([&b"a"[..], b"1"]));
    assert_eq!(arguments.next_array::<2>(), None);
    assert_eq!(arguments.exactly(), Some([&b"b"[..]]));
}

#[test]
fn integers_are_read_as_strictly_as_redis_does() {
    for value in [0, 7, -7, i64::MAX, i64::MIN] {
        assert_eq!(parse_integer(value.to_string().as_bytes()), Some(value));
    }
    let too_large = ["9223372036854775808", "-9223372036854775809", "18446744073709551617"];
    for text in ["", "-", "-0", "01", "+1", " 1", "1 ", "1.0"].into_iter().chain(too_large) {
        assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
    }
}

#[test]
fn every_type_of_reply_is_decoded() {
    let (wire, shown): (String, Vec<_>) = [
        ("+OK\r\n", "+OK"),
        ("-ERR no\r\n", "-ERR no"),
        ("!4\r\na\r\nb\r\n", r"-a\r\nb"),
        (":-12\r\n", "Integer(-12)"),
        ("$2\r\n\r\n\r\n", r"$\r\n"),
        ("*3\r\n$-1\r\n*-1\r\n_\r\n", "[Null Null Null]"),
        ("#t\r\n", "Boolean(true)"),
        ("~3\r\n,1.5e3\r\n,-inf\r\n,nan\r\n", "set[Double(1500.0) Double(-inf) Double(NaN)]"),
        ("(-98765432109876543210\r\n", r#"BigNumber("-98765432109876543210")"#),
        ("=6\r\ntxt:hi\r\n", "txt=hi"),
        ("%2\r\n+a\r\n*2\r\n*0\r\n*1\r\n+b\r\n+c\r\n%0\r\n", "map[+a [[] [+b]] +c map[]]"),
        (">2\r\n+a\r\n+b\r\n", "push[+a +b]"),
        ("|1\r\n+key\r\n*1\r\n:1\r\n+described\r\n", "+described"),
        ("*2\r\n|1\r\n+ttl\r\n:1\r\n+a\r\n|0\r\n+b\r\n", "[+a +b]"),
    ]
    .into_iter()
    .unzip();
    let outcome = replies(wire.as_bytes());
    assert_eq!(outcome.frames, shown);
    assert_eq!(outcome.ending, Ending::Clean);
}

#[test]
fn malformed_replies_are_errors() {
    for (input, what) in [
        ("+OK\n", "a line does not end in CRLF"),
        ("?\r\n", "invalid value of type '?'"),
        (":1x\r\n", "invalid value of type ':'"),
        ("#x\r\n", "invalid value of type '#'"),
        ("(-\r\n", "invalid value of type '('"),
        ("$-2\r\n", "invalid value of type '$'"),
        ("*?\r\n", "invalid value of type '*'"),
        ("=2\r\nab\r\n", "invalid value of type '='"),
        ("$1\r\nab\r\n", "no CRLF behind a bulk string"),
        ("$9223372036854775807\r\n", "too big reply"),
        ("|9223372036854775807\r\n", "too big reply"),
    ] {
        assert_eq!(replies(input.as_bytes()).ending, protocol_error(what), "{input:?}");
    }
}

#[test]
fn a_reply_may_fill_its_limits_and_no_more() {
    let nested = |depth| replies(format!("{}_\r\n", "*1\r\n".repeat(depth)).as_bytes()).ending;
    assert_eq!(nested(64), Ending::Clean);
    assert_eq!(nested(65), protocol_error("too deeply nested reply"));

    let line = |length| replies(format!("+{}\r\n", "x".repeat(length)).as_bytes()).ending;
    assert_eq!(line(64 * 1024), Ending::Clean);
    assert_eq!(line(64 * 1024 + 1), protocol_error("too big line"));

    for wire in [&b"*2\r\n:1\r\n$3\r\nabc\r\n"[..], b"*2\r\n$3\r\nabc\r\n:1\r\n"] {
        let within = |limit| every_way(|| Replies::with_limit(limit), &wire.repeat(2), show_value);
        assert_eq!(within(wire.len()).ending, Ending::Clean);
        assert_eq!(within(wire.len() - 1).ending, protocol_error("too big reply"));
    }
}

/// Checking from the start on each arrival would take many minutes.
#[test]
fn a_long_array_that_trickles_in_is_checked_once() {
    let wire = written(Protocol::Resp2, |out| _ = out.command(&vec!["word"; 200_000]));
    let outcome = drive(Commands::default(), wire.chunks(7), |command| command.arguments().count());
    assert_eq!(outcome.frames, [199_999]);
    let outcome = drive(Replies::default(), wire.chunks(7), |reply| match reply {
        Value::Array(values) => values.count(),
        _ => 0,
    });
    assert_eq!(outcome.frames, [200_000]);
}

#[test]
fn damaged_input_gives_the_same_outcome_however_it_is_split() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut damage = |input: &[u8]| {
        let mut input = input.to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..input.len());
            input[at] = *random.choice(b"*$%|-019\r\n \"'\\x").unwrap();
        }
        input
    };
    for _ in 0..300 {
        commands(&damage(b"*2\r\n$3\r\nGET\r\n$10\r\n0123456789\r\nSET \"a\\x41\" 'b'\r\n*0\r\n"));
        replies(&damage(b"%1\r\n+a\r\n*2\r\n$2\r\nab\r\n|1\r\n:1\r\n,2\r\n=5\r\ntxt:a\r\n_\r\n"));
    }
}

#[test]
fn resp3_types_are_written_as_their_resp2_stand_ins() {
    let write = |out: &mut Writer<'_>| {
        out.push(2).map(1).null().null_array().set(6).boolean(true).double(2.0);
        out.double(f64::NAN).double(1e300).big_number("12").verbatim("hi");
    };
    assert_eq!(
        written(Protocol::Resp3, write),
        b">2\r\n%1\r\n_\r\n_\r\n~6\r\n#t\r\n,2\r\n,nan\r\n,1e300\r\n(12\r\n=6\r\ntxt:hi\r\n"
    );
    assert_eq!(
        written(Protocol::Resp2, write),
        b"*2\r\n*2\r\n$-1\r\n*-1\r\n*6\r\n:1\r\n$1\r\n2\r\n$3\r\nnan\r\n$5\r\n1e300\r\n$2\r\n12\r\n$2\r\nhi\r\n"
    );
}

#[test]
fn integers_of_every_length_are_written() {
    for value in (-11..=101).chain([i64::MIN, i64::MAX]) {
        let wire = written(Protocol::Resp2, |out| _ = out.integer(value));
        assert_eq!(wire, format!(":{value}\r\n").as_bytes());
    }
}

#[test]
fn text_cannot_break_out_of_its_line() {
    let wire = written(Protocol::Resp2, |out| _ = out.simple("a\r\n+b").error("ERR c\nd"));
    assert_eq!(wire, b"+a  +b\r\n-ERR c d\r\n");
}

#[test]
fn published_messages_are_framed_and_direct_ones_are_not() {
    let published = Message::published(b"news", b"hi");
    let mut out = Vec::new();
    Commands::encode(published, &mut out).unwrap();
    Protocol::Resp3.encoder()(published, &mut out).unwrap();
    Commands::encode(Message::new(b"+OK\r\n"), &mut out).unwrap();
    assert_eq!(replies(&out).frames, ["[$message $news $hi]", "push[$message $news $hi]", "+OK"]);
}

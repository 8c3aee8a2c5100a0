//! The general codecs: their wire formats, their limits, and input split at every offset.

#[path = "support/split.rs"]
mod split;

use spheromak::codec::{
    Byte, Codec, CrLf, Delimited, Delimiter, Fixed, LengthPrefixed, Lines, Message, Prefix, U8,
    U16Be, U16Le, U32Be, U32Le, U64Be, U64Le, Unsigned, Varint,
};
use split::{Ending, Outcome, drive, every_way};

/// A delimiter whose end is also its beginning.
struct Aba;

impl Delimiter for Aba {
    const BYTES: &'static [u8] = b"aba";
}

fn encode<C: Codec>(payload: &[u8]) -> Result<Vec<u8>, String> {
    let mut out = b"earlier".to_vec();
    let result = C::encode(Message::new(payload), &mut out);
    let added = out.strip_prefix(b"earlier").unwrap();
    assert!(result.is_ok() || added.is_empty(), "a refused message left bytes behind");
    result.map(|()| added.to_vec()).map_err(|error| error.to_string())
}

fn decode<C>(codec: impl Fn() -> C, input: &[u8]) -> Outcome<Vec<u8>>
where
    C: for<'a> Codec<Frame<'a>: AsRef<[u8]>>,
{
    every_way(codec, input, |frame| frame.as_ref().to_vec())
}

/// Frames of every size up to the limit come back as they were sent; one byte more is refused.
fn round_trips_up_to_the_limit<C>(with_limit: fn(usize) -> C)
where
    C: for<'a> Codec<Frame<'a>: AsRef<[u8]>>,
{
    const LIMIT: usize = 130;
    let mut random = fastrand::Rng::with_seed(1);
    let sizes = [0, 1, LIMIT, 0, 127, 128, random.usize(..LIMIT), LIMIT];
    let payloads = sizes.map(|size| Vec::from_iter((0..size).map(|_| random.u8(b'b'..=b'z'))));
    let mut wire = payloads.each_ref().map(|payload| encode::<C>(payload).unwrap()).concat();
    let outcome = decode(|| with_limit(LIMIT), &wire);
    assert_eq!(outcome.frames, payloads);
    assert_eq!(outcome.ending, Ending::Clean);

    wire.extend(encode::<C>(&[b'x'; LIMIT + 1]).unwrap());
    let outcome = decode(|| with_limit(LIMIT), &wire);
    assert_eq!(outcome.frames, payloads);
    assert!(matches!(outcome.ending, Ending::Error(text) if text.contains("130")));
}

fn has_prefix<P: Prefix>(length: usize, prefix: &[u8]) {
    let payload = vec![7; length];
    let wire = encode::<LengthPrefixed<P>>(&payload).unwrap();
    assert_eq!(wire, [prefix, &payload].concat());
    round_trips_up_to_the_limit(LengthPrefixed::<P>::with_limit);
}

#[test]
fn length_prefixes_have_their_width_and_byte_order() {
    has_prefix::<U8>(255, &[255]);
    has_prefix::<U16Be>(258, &[1, 2]);
    has_prefix::<U16Le>(258, &[2, 1]);
    has_prefix::<Unsigned<3, true>>(258, &[0, 1, 2]);
    has_prefix::<U32Be>(258, &[0, 0, 1, 2]);
    has_prefix::<U32Le>(258, &[2, 1, 0, 0]);
    has_prefix::<U64Be>(258, &[0, 0, 0, 0, 0, 0, 1, 2]);
    has_prefix::<U64Le>(258, &[2, 1, 0, 0, 0, 0, 0, 0]);
    has_prefix::<Varint>(300, &[0xac, 0x02]);
}

#[test]
fn a_message_too_long_for_its_prefix_is_refused() {
    assert!(encode::<LengthPrefixed<U8>>(&[0; 256]).is_err());
    assert!(encode::<LengthPrefixed<U16Le>>(&[0; 65_536]).is_err());
}

#[test]
fn an_oversized_frame_is_refused_on_its_prefix_alone() {
    let refusal = format!("a frame of {} bytes is over the limit of 16777216", u64::MAX);
    let outcome = decode(LengthPrefixed::<U64Be>::default, &[0xff; 8]);
    assert_eq!(outcome.ending, Ending::error(&refusal));
    let largest_varint = [&[0xff; 9][..], &[1]].concat();
    let outcome = decode(LengthPrefixed::<Varint>::default, &largest_varint);
    assert_eq!(outcome.ending, Ending::error(&refusal));
}

#[test]
fn an_endless_varint_is_refused() {
    let outcome = decode(LengthPrefixed::<Varint>::default, &[0x80; 11]);
    assert_eq!(outcome.ending, Ending::error("a varint prefix overflows 64 bits"));
}

#[test]
fn delimited_frames_round_trip_up_to_the_limit() {
    round_trips_up_to_the_limit(Delimited::<Byte<0>>::with_limit);
    round_trips_up_to_the_limit(Delimited::<CrLf>::with_limit);
    round_trips_up_to_the_limit(Delimited::<Aba>::with_limit);
}

#[test]
fn part_of_a_delimiter_is_payload() {
    let outcome = decode(Delimited::<CrLf>::default, b"a\rb\nc\r\r\n");
    assert_eq!(outcome.frames, [b"a\rb\nc\r"]);
}

#[test]
fn a_message_that_would_be_cut_at_a_delimiter_is_refused() {
    assert!(encode::<Delimited<Byte<0>>>(b"a\0b").is_err());
    assert!(encode::<Delimited<Aba>>(b"xab").is_err());
    assert_eq!(encode::<Delimited<Aba>>(b"xa").unwrap(), b"xaaba");
}

#[test]
fn input_with_no_end_in_sight_is_refused() {
    let refusal = Ending::error("a frame is longer than 8 bytes");
    assert_eq!(decode(|| Delimited::<CrLf>::with_limit(8), &[b'x'; 10]).ending, refusal);
    let refusal = Ending::error("a line is longer than 8 bytes");
    assert_eq!(decode(|| Lines::with_limit(8), &[b'x'; 9]).ending, refusal);
}

#[test]
fn a_frame_cut_short_is_not_delivered() {
    for outcome in [
        decode(LengthPrefixed::<U8>::default, b"\x02ab\x02c"),
        decode(Delimited::<CrLf>::default, b"ab\r\nc\r"),
        decode(Fixed::<2>::default, b"abc"),
    ] {
        assert_eq!(outcome.frames, [b"ab"]);
        assert_eq!(outcome.ending, Ending::Incomplete);
    }
}

#[test]
fn fixed_records_have_exactly_their_size() {
    let outcome = decode(Fixed::<3>::default, b"abcdefghi");
    assert_eq!(outcome.frames, [b"abc", b"def", b"ghi"]);
    assert_eq!(encode::<Fixed<3>>(b"abc").unwrap(), b"abc");
    assert!(encode::<Fixed<3>>(b"ab").is_err());
    assert!(encode::<Fixed<3>>(b"abcd").is_err());
}

#[test]
fn lines_round_trip_up_to_the_limit() {
    round_trips_up_to_the_limit(Lines::with_limit);
}

#[test]
fn lines_end_in_lf_crlf_or_eof_even_at_the_limit() {
    let outcome = decode(|| Lines::with_limit(4), "abcd\r\n\r\néé\nlast".as_bytes());
    assert_eq!(outcome.frames, ["abcd", "", "éé", "last"].map(str::as_bytes));
    assert_eq!(outcome.ending, Ending::Clean);
}

#[test]
fn a_message_that_would_be_two_lines_is_refused() {
    for message in ["a\nb", "a\n", "\n", "a\r\nb"] {
        assert!(encode::<Lines>(message.as_bytes()).is_err(), "{message:?}");
    }
    assert_eq!(encode::<Lines>(b"a\rb\r").unwrap(), b"a\rb\r\n");
}

#[test]
fn a_line_that_is_not_utf8_is_an_error() {
    let outcome = decode(Lines::default, b"ok\n\xff\n");
    assert_eq!(outcome.frames, [b"ok"]);
    assert_eq!(outcome.ending, Ending::error("a line is not UTF-8"));
}

/// Searching from the start on each arrival would take many minutes.
#[test]
fn a_long_frame_that_trickles_in_is_searched_once() {
    const SIZE: usize = 8 << 20;
    let wire = [&vec![b'x'; SIZE][..], b"\r\n"].concat();
    let lines = drive(Lines::with_limit(SIZE), wire.chunks(32), |line| line.len());
    assert_eq!(lines.frames, [SIZE]);
    let codec = Delimited::<CrLf>::with_limit(SIZE);
    assert_eq!(drive(codec, wire.chunks(32), |frame| frame.len()).frames, [SIZE]);
}

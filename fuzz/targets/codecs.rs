//! Lines, delimiters, fixed sizes and length prefixes. Frames also survive their own encoder.
#![no_main]

use spheromak::codec::{
    Byte, Codec, CrLf, Delimited, Fixed, Frame, LengthPrefixed, Lines, Message, Prefix, U8, U16Be,
    U16Le, U32Be, U32Le, U64Be, U64Le, Varint,
};
use spheromak_fuzz::{Case, split};

fn check<C: Codec>(case: &Case, codec: impl Fn() -> C, own: fn(Frame<'_, C>) -> Vec<u8>) {
    let (frames, mut encoded) = (case.compare_codec(&codec, own), Vec::new());
    for frame in &frames {
        C::encode(Message::new(frame), &mut encoded).expect("what was decoded can be encoded");
    }
    assert_eq!(split::drive(codec(), [&*encoded], own).frames, frames);
}

fn check_prefix<P: Prefix>(case: &Case) {
    check(case, || LengthPrefixed::<P>::with_limit(case.limit()), |frame| frame.to_vec());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let case = &Case::new(input);
    let limit = case.limit();
    match case.options % 16 {
        0 => check_prefix::<U8>(case),
        1 => check_prefix::<U16Be>(case),
        2 => check_prefix::<U16Le>(case),
        3 => check_prefix::<U32Be>(case),
        4 => check_prefix::<U32Le>(case),
        5 => check_prefix::<U64Be>(case),
        6 => check_prefix::<U64Le>(case),
        7 | 8 => check_prefix::<Varint>(case),
        9 => check(case, Fixed::<7>::default, |frame| frame.to_vec()),
        10 => check(case, || Delimited::<Byte<0>>::with_limit(limit), |frame| frame.to_vec()),
        11 | 12 => check(case, || Delimited::<CrLf>::with_limit(limit), |frame| frame.to_vec()),
        // A line that ends in CR does not survive: that joins its ending.
        _ => _ = case.compare_codec(|| Lines::with_limit(limit), |line| line.to_owned()),
    }
});

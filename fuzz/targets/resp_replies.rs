//! What a Redis server sends, in both versions.
#![no_main]

use spheromak::resp::Replies;
use spheromak_fuzz::Case;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let case = Case::new(input);
    // Printing walks every nested value, and makes NaN equal to itself.
    case.compare_codec(|| Replies::with_limit(case.limit()), |value| format!("{value:?}"));
});

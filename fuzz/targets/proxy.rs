//! PROXY headers of both versions. They also survive being encoded.
#![no_main]

use spheromak::proxy_protocol::{Header, Version};
use spheromak_fuzz::Case;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let parsed = Case::new(input).compare(|pieces| {
        let mut so_far = Vec::new();
        pieces.into_iter().find_map(|piece| {
            so_far.extend_from_slice(piece);
            Header::parse(&so_far).transpose()
        })
    });
    if let Some(Ok((header, _))) = parsed {
        let [text, binary] = [Version::V1, Version::V2].map(|version| {
            let encoded = header.encode(version);
            let (again, length) = Header::parse(&encoded).unwrap().unwrap();
            assert_eq!(length, encoded.len());
            again
        });
        assert_eq!((text.source(), text.destination()), (header.source(), header.destination()));
        assert!(binary == header && binary.extensions().eq(header.extensions()));
    }
});

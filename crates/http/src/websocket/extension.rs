//! Agreeing on permessage-deflate in `Sec-WebSocket-Extensions` (RFC 7692, section 7.1).
//!
//! This side always sends without context takeover, and inflates with the largest window and its
//! history. So all that it needs to learn is the largest window that the peer can inflate.

use super::deflate::WIDE_BITS;

/// What a client of ours asks for.
pub(super) const OFFER: &str =
    "permessage-deflate; client_no_context_takeover; client_max_window_bits";

/// The window sizes in one offer or answer.
#[derive(Default)]
struct Windows {
    server: Option<u8>,
    client: Option<u8>,
}

impl Windows {
    /// `None` for another extension, or for unknown, repeated or ill-formed parameters.
    fn parse(extension: &str, is_offer: bool) -> Option<Self> {
        let mut parts = extension.split(';').map(str::trim);
        if !parts.next()?.eq_ignore_ascii_case("permessage-deflate") {
            return None;
        }
        let mut windows = Self::default();
        let mut seen = Vec::new();
        for part in parts {
            let (name, bits) = match part.split_once('=') {
                Some((name, value)) => (name.trim_end(), Some(parse_bits(value)?)),
                None => (part, None),
            };
            let name = name.to_ascii_lowercase();
            match (name.as_str(), bits) {
                _ if seen.contains(&name) => return None,
                ("server_no_context_takeover" | "client_no_context_takeover", None) => {}
                ("server_max_window_bits", Some(_)) => windows.server = bits,
                ("client_max_window_bits", Some(_)) => windows.client = bits,
                ("client_max_window_bits", None) if is_offer => {}
                _ => return None,
            }
            seen.push(name);
        }
        Some(windows)
    }
}

fn parse_bits(value: &str) -> Option<u8> {
    let bits = value.trim().trim_matches('"').parse().ok();
    bits.filter(|bits| (8..=WIDE_BITS).contains(bits))
}

/// A server's choice of the first offer that it understands: its window, and its answer.
pub(super) fn accept<'a>(mut offers: impl Iterator<Item = &'a str>) -> Option<(u8, String)> {
    let windows = offers.find_map(|offer| Windows::parse(offer, true))?;
    let mut answer = String::from("permessage-deflate; server_no_context_takeover");
    if let Some(bits) = windows.server {
        answer += &format!("; server_max_window_bits={bits}");
    }
    Some((windows.server.unwrap_or(WIDE_BITS), answer))
}

/// A client's window, if `answer` is a valid answer to [`OFFER`].
pub(super) fn confirm(answer: &str) -> Option<u8> {
    Some(Windows::parse(answer, false)?.client.unwrap_or(WIDE_BITS))
}

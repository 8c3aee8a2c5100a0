//! The URLs that Redis's clients take.

use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

#[derive(Clone)]
pub(super) struct Url {
    /// `HOST:PORT`.
    pub(super) address: String,
    pub(super) is_secure: bool,
    /// The arguments of AUTH: none, a password, or a user and a password.
    pub(super) credentials: Vec<Vec<u8>>,
}

impl Url {
    /// An error quotes nothing, since any part of a mistyped URL may be the password.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let is_secure = match &*scheme.to_ascii_lowercase() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err("it must start with redis:// or rediss://"),
        };
        // People paste passwords unescaped, `@` and `/` included.
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (authority, database) = place.split_once('/').unwrap_or((place, ""));
        if place.contains(['?', '#']) || !database.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err("only a database number may follow the port");
        }
        let credentials = match login.split_once(':') {
            _ if matches!(login, "" | ":") => vec![],
            None => vec![login],
            Some(("", password)) => vec![password],
            Some((user, password)) => vec![user, password],
        };
        let credentials = credentials.iter().map(|word| percent_decode_str(word).collect());
        Ok(Self { address: address(authority)?, is_secure, credentials: credentials.collect() })
    }
}

fn address(authority: &str) -> Result<String, &'static str> {
    let with_port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
    let (host, port) = with_port.unwrap_or((authority, "6379"));
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
        None => host.chars().all(|letter| letter.is_alphanumeric() || "-._".contains(letter)),
    };
    match port.parse::<u16>() {
        _ if host.is_empty() || !is_host => Err("expected a host name or an IP address"),
        Ok(port @ 1..) => Ok(format!("{host}:{port}")),
        _ => Err("the port must be from 1 to 65535"),
    }
}

#[cfg(test)]
mod tests {
    use super::Url;

    #[test]
    fn urls_are_read_as_people_write_them() {
        for (text, address, is_secure, credentials) in [
            ("redis://cache", "cache:6379", false, &[][..]),
            (" REDISS://Cache:6380/0\n", "Cache:6380", true, &[]),
            ("valkey://[::1]/", "[::1]:6379", false, &[]),
            ("redis://:p%40ss@[::1]:7", "[::1]:7", false, &["p@ss"]),
            ("redis://secret@cache", "cache:6379", false, &["secret"]),
            ("valkeys://app:a/b@c:d#@cache:1/15", "cache:1", true, &["app", "a/b@c:d#"]),
        ] {
            let url = Url::parse(text).unwrap();
            assert_eq!((&*url.address, url.is_secure), (address, is_secure), "{text}");
            assert!(url.credentials.iter().eq(credentials.iter().map(|word| word.as_bytes())));
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "",
            "cache:6379",
            "http://cache",
            "redis://",
            "redis://app:secret",
            "redis://cache:0",
            "redis://cache:65536",
            "redis://::1",
            "redis://cache/zero",
            "redis://cache?ssl=true",
        ] {
            assert!(Url::parse(text).is_err(), "{text}");
        }
    }
}

use std::time::Duration;

/// The type of a hidden field in a struct of settings. Users cannot name it, so they must end a
/// literal with `..Default::default()`, and a new field breaks no program. `#[non_exhaustive]` would
/// forbid that form too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growing;

/// What one HTTP connection may ask of the server.
///
/// Later versions add fields, so end a literal with `..Limits::default()`:
///
/// ```
/// use spheromak::http::Limits;
///
/// let limits = Limits { max_body: 1 << 30, ..Limits::default() };
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in a request's head, and in its trailers. More gets 431. The default is 64 KiB.
    pub max_head: usize,
    /// Bytes of a request's body that are held in memory. More gets 413, unless the body is
    /// streamed. The default is 32 MiB.
    pub max_body: usize,
    /// Bytes of a request's body that is streamed. More gets 413. The default is 16 GiB.
    pub max_streamed_body: u64,
    /// How long a head may take to arrive, and how long a body may stand still. The default is 30 s.
    pub request_timeout: Duration,
    /// How long a connection may stay open between requests. The default is 75 s, so that a load
    /// balancer with the usual 60 s closes first.
    pub keep_alive_timeout: Duration,
    #[doc(hidden)]
    pub _growing: Growing,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_head: 64 << 10,
            max_body: 32 << 20,
            max_streamed_body: 16 << 30,
            request_timeout: Duration::from_secs(30),
            keep_alive_timeout: Duration::from_secs(75),
            _growing: Growing,
        }
    }
}

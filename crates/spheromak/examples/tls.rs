//! An echo server over TLS.
//!
//! ```sh
//! cargo run --example tls --features tls -- chain.pem key.pem
//! openssl s_client -connect 127.0.0.1:7443
//! ```

use spheromak::tls::Identity;
use spheromak::{Listener, Result};

fn main() -> Result<()> {
    let files: Vec<_> = std::env::args_os().skip(1).collect();
    let [chain, key] = &files[..] else {
        return Err("expected two PEM files: the chain and the key".into());
    };
    let listener = Listener::new("127.0.0.1:7443").tls(Identity::from_files(chain, key)?);
    Ok(spheromak::serve(listener, |connection, bytes| connection.send(bytes))?)
}

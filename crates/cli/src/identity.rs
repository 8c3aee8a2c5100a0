//! The certificate that a server presents.

use std::path::Path;
use std::{io, thread};

use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;
use spheromak::tls::Identity;

/// Reads the files now, and again at each SIGHUP.
pub fn load(chain: &Path, key: &Path) -> io::Result<Identity> {
    let identity = Identity::from_files(chain, key)?;
    let (mut signals, shared) = (Signals::new([SIGHUP])?, identity.clone());
    thread::Builder::new().name("spheromak-reload".into()).spawn(move || {
        for _ in signals.forever() {
            match shared.reload() {
                Ok(()) => log::info!("reloaded the certificate"),
                Err(error) => log::error!("kept the old certificate: {error}"),
            }
        }
    })?;
    Ok(identity)
}

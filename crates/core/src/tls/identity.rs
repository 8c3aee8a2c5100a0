//! A certificate chain with its key.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use rustls::sign::CertifiedKey;
use rustls::{Error, InconsistentKeys};

use super::PROVIDER;
use super::pem::Pem;
use crate::lock::lock;

/// What one side presents: a certificate, its intermediates behind it, and its private key.
///
/// Clones share it, so keep one to [`reload`](Self::reload) or [`replace`](Self::replace) it while
/// the server runs. That concerns later handshakes; open connections go on.
#[derive(Clone)]
pub struct Identity {
    current: Arc<Mutex<Arc<CertifiedKey>>>,
    files: Option<(PathBuf, PathBuf)>,
}

impl Identity {
    /// Reads two PEM files, or one that holds both. An error names the file at fault.
    pub fn from_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<Self> {
        let (chain, key) = (chain.as_ref(), key.as_ref());
        let identity = Self::parse(&Pem::read(chain)?, &Pem::read(key)?)?;
        Ok(Self { files: Some((chain.into(), key.into())), ..identity })
    }

    /// Takes PEM text.
    pub fn from_pem(chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> io::Result<Self> {
        Self::parse(&Pem::new(chain.as_ref(), "the chain"), &Pem::new(key.as_ref(), "the key"))
    }

    /// Reads its files again, which blocks. After an error it is unchanged.
    pub fn reload(&self) -> io::Result<()> {
        let no_files = || io::Error::other("this identity was not read from files");
        let (chain, key) = self.files.as_ref().ok_or_else(no_files)?;
        Self::from_files(chain, key).map(|new| self.replace(&new))
    }

    /// Presents what `other` now holds.
    pub fn replace(&self, other: &Self) {
        let new = other.current();
        *lock(&self.current) = new;
    }

    pub(super) fn current(&self) -> Arc<CertifiedKey> {
        lock(&self.current).clone()
    }

    fn parse(chain: &Pem, key: &Pem) -> io::Result<Self> {
        let certificates = chain.certificates()?;
        let signer = PROVIDER.key_provider.load_private_key(key.key()?).map_err(|_| {
            key.refuse("the key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        let pair = CertifiedKey::new(certificates, signer);
        match pair.keys_match() {
            Ok(()) => Ok(Self { current: Arc::new(Mutex::new(pair.into())), files: None }),
            Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(key.refuse(
                format_args!("it is not the key of the first certificate in {}", chain.name),
            )),
            Err(error) => Err(chain.refuse(error)),
        }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("files", &self.files).finish_non_exhaustive()
    }
}

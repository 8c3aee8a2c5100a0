//! The authorities that one side trusts.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;

use super::pem::Pem;

/// The certificates that a peer's chain must lead to. There is at least one.
#[derive(Clone, Debug)]
pub struct Roots(pub(super) Arc<RootCertStore>);

impl Roots {
    /// Reads the system's roots, or those that `SSL_CERT_FILE` or `SSL_CERT_DIR` names. This blocks.
    pub fn system() -> io::Result<Self> {
        let (found, mut store) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
        store.add_parsable_certificates(found.certs);
        if store.is_empty() {
            let advice = "install ca-certificates or set SSL_CERT_FILE";
            let cause = found.errors.first().map_or(advice.into(), ToString::to_string);
            let text = format!("the system has no root certificates: {cause}");
            return Err(io::Error::new(io::ErrorKind::NotFound, text));
        }
        Ok(Self(store.into()))
    }

    /// Reads a PEM file.
    pub fn from_file(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::parse(&Pem::read(path.as_ref())?)
    }

    /// Takes PEM text.
    pub fn from_pem(text: impl AsRef<[u8]>) -> io::Result<Self> {
        Self::parse(&Pem::new(text.as_ref(), "the roots"))
    }

    fn parse(pem: &Pem) -> io::Result<Self> {
        let mut store = RootCertStore::empty();
        for certificate in pem.certificates()? {
            store.add(certificate).map_err(|error| pem.refuse(error))?;
        }
        Ok(Self(store.into()))
    }
}

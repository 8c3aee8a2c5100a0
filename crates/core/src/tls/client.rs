//! The connecting side.

use std::io;
use std::sync::Arc;

use rustls::client::ResolvesClientCert;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ClientConnection, SignatureScheme};

use super::{Identity, PROVIDER, Roots, Session, protocol_names};
use crate::Target;

/// How a [`Target`] speaks TLS. Make one and clone it: the clones resume each other's sessions.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientTls {
    config: Arc<ClientConfig>,
    server_name: Option<String>,
}

impl ClientTls {
    /// Verifies servers against the [system's roots](Roots::system).
    pub fn new() -> io::Result<Self> {
        Roots::system().map(Self::trusting)
    }

    /// Verifies servers against `roots` alone.
    pub fn trusting(roots: Roots) -> Self {
        ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .expect("ring has cipher suites for the default versions")
            .with_root_certificates(roots.0)
            .with_no_client_auth()
            .into()
    }

    /// The certificate for servers that ask for one.
    pub fn identity(mut self, identity: Identity) -> Self {
        Arc::make_mut(&mut self.config).client_auth_cert_resolver = Arc::new(identity);
        self
    }

    /// The protocols to offer by ALPN, best first.
    pub fn alpn(mut self, protocols: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Arc::make_mut(&mut self.config).alpn_protocols = protocol_names(protocols);
        self
    }

    /// The name to ask for (SNI) and to verify, in place of the target's host.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }
}

impl From<ClientConfig> for ClientTls {
    fn from(config: ClientConfig) -> Self {
        Self { config: config.into(), server_name: None }
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl Target {
    /// Connects by TLS. The server's certificate must be valid for the target's host name, or its
    /// IP address if it was given as one. A failed handshake is a failed connect.
    ///
    /// TLS is next to the wire, outside any other [filter](Self::filter). A second call replaces the first.
    pub fn tls(mut self, tls: impl Into<ClientTls>) -> Self {
        let ClientTls { config, server_name } = tls.into();
        let name = server_name.or_else(|| self.endpoint().host());
        self.filters.add_at_wire(move || {
            let name = name.as_deref().ok_or("TLS to a Unix socket needs a server name")?;
            let name = ServerName::try_from(name)
                .map_err(|_| format!("{name:?} is not a valid name for a TLS server"))?;
            Ok(Session::new(ClientConnection::new(config.clone(), name.to_owned())?.into()))
        });
        self
    }
}

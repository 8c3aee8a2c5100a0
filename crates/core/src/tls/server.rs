//! The accepting side.

use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, ServerConnection};

use super::{Identity, PROVIDER, Roots, Session, protocol_names};
use crate::Listener;

/// How a [`Listener`] speaks TLS.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerTls {
    identities: Vec<Identity>,
    protocols: Vec<Vec<u8>>,
    client_roots: Option<Roots>,
    admits_anonymous: bool,
}

impl ServerTls {
    /// Presents `identity`, and asks clients for no certificate.
    pub fn new(identity: Identity) -> Self {
        let identities = vec![identity];
        Self { identities, protocols: Vec::new(), client_roots: None, admits_anonymous: false }
    }

    /// Adds an identity. A client gets the first that is valid for the name it asks for (SNI), or
    /// else the one given to [`new`](Self::new).
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identities.push(identity);
        self
    }

    /// The protocols to agree on by ALPN, best first. A client that offers only others is refused.
    pub fn alpn(self, protocols: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self { protocols: protocol_names(protocols), ..self }
    }

    /// Refuses clients without a certificate that leads to `roots`.
    pub fn require_client_certificate(self, roots: Roots) -> Self {
        Self { client_roots: Some(roots), admits_anonymous: false, ..self }
    }

    /// Admits clients without a certificate, and refuses one that does not lead to `roots`.
    pub fn request_client_certificate(self, roots: Roots) -> Self {
        Self { client_roots: Some(roots), admits_anonymous: true, ..self }
    }
}

impl From<ServerTls> for Arc<ServerConfig> {
    fn from(tls: ServerTls) -> Self {
        let verifier =
            tls.client_roots.map_or_else(WebPkiClientVerifier::no_client_auth, |roots| {
                let strict = WebPkiClientVerifier::builder_with_provider(roots.0, PROVIDER.clone());
                let builder =
                    if tls.admits_anonymous { strict.allow_unauthenticated() } else { strict };
                builder.build().expect("there is a root")
            });
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .expect("ring has cipher suites for the default versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(ByName(tls.identities)));
        config.alpn_protocols = tls.protocols;
        config.into()
    }
}

impl From<Identity> for Arc<ServerConfig> {
    fn from(identity: Identity) -> Self {
        ServerTls::new(identity).into()
    }
}

#[derive(Debug)]
struct ByName(Vec<Identity>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().filter(|_| self.0.len() > 1);
        let named = name.and_then(|name| ServerName::try_from(name).ok()).and_then(|name| {
            self.0.iter().map(Identity::current).find(|key| is_valid_for(key, &name))
        });
        named.or_else(|| self.0.first().map(Identity::current))
    }
}

fn is_valid_for(key: &CertifiedKey, name: &ServerName<'_>) -> bool {
    key.end_entity_cert()
        .and_then(ParsedCertificate::try_from)
        .and_then(|certificate| rustls::client::verify_server_name(&certificate, name))
        .is_ok()
}

impl Listener {
    /// Serves TLS, as an [`Identity`], a [`ServerTls`] or a [`rustls::ServerConfig`] says.
    ///
    /// A handler opens after the handshake, which must end within the
    /// [handshake timeout](crate::Limits::handshake_timeout).
    ///
    /// TLS is next to the wire, outside any other [filter](Self::filter). A second call replaces the first.
    pub fn tls(mut self, tls: impl Into<Arc<ServerConfig>>) -> Self {
        let config = tls.into();
        self.filters
            .add_at_wire(move || Ok(Session::new(ServerConnection::new(config.clone())?.into())));
        self
    }
}

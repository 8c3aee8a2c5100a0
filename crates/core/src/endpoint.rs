//! Addresses as people write them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use spheromak_driver::Address;

/// `HOST:PORT`, `unix:PATH`, or a list of addresses: a place to listen on or to connect to.
#[derive(Clone, Debug)]
pub struct Endpoint(Place);

#[derive(Clone, Debug)]
enum Place {
    Name(String),
    Addresses(Vec<Address>),
}

impl Endpoint {
    /// Whether [`resolve`](Self::resolve) may block.
    pub(crate) fn needs_lookup(&self) -> bool {
        matches!(self.0, Place::Name(_))
    }

    /// The host's name, or else its first IP address.
    #[cfg(feature = "tls")]
    pub(crate) fn host(&self) -> Option<String> {
        match &self.0 {
            Place::Name(name) => {
                Some(name.rsplit_once(':').map_or(&**name, |parts| parts.0).into())
            }
            Place::Addresses(addresses) => Some(addresses.first()?.ip()?.ip().to_string()),
        }
    }

    /// Its addresses: at least one. This blocks while a name is looked up.
    pub fn resolve(&self) -> io::Result<Vec<Address>> {
        let addresses: Vec<_> = match &self.0 {
            Place::Addresses(addresses) => addresses.clone(),
            Place::Name(name)
                if name.rsplit_once(':').is_none_or(|parts| parts.1.parse::<u16>().is_err()) =>
            {
                let expected = "expected HOST:PORT, with a port up to 65535, or unix:PATH";
                return Err(io::Error::new(io::ErrorKind::InvalidInput, expected));
            }
            Place::Name(name) => name.to_socket_addrs()?.map(Address::Ip).collect(),
        };
        if addresses.is_empty() {
            return Err(io::Error::new(io::ErrorKind::NotFound, "it has no address"));
        }
        Ok(addresses)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Name(name) => name.escape_debug().fmt(f),
            Place::Addresses(addresses) => f.write_str(
                &addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(", "),
            ),
        }
    }
}

impl From<&str> for Endpoint {
    fn from(text: &str) -> Self {
        let text = text.trim();
        match (text.split_once(':'), text.parse::<SocketAddr>()) {
            (_, Ok(address)) => address.into(),
            (Some((scheme, path)), _)
                if scheme.eq_ignore_ascii_case("unix") && !path.is_empty() =>
            {
                Address::Unix(path.into()).into()
            }
            _ => Self(Place::Name(text.into())),
        }
    }
}

impl From<&String> for Endpoint {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Endpoint {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Address::Ip(address).into()
    }
}

impl From<Address> for Endpoint {
    fn from(address: Address) -> Self {
        vec![address].into()
    }
}

impl From<&Address> for Endpoint {
    fn from(address: &Address) -> Self {
        address.clone().into()
    }
}

impl From<Vec<Address>> for Endpoint {
    fn from(addresses: Vec<Address>) -> Self {
        Self(Place::Addresses(addresses))
    }
}

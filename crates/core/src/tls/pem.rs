//! PEM text, as editors and shells save it.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustls::pki_types::pem::{Error, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A system's whole bundle of roots has some 250 KiB.
const FILE_BYTES: u64 = 16 * 1024 * 1024;

pub(super) struct Pem {
    text: String,
    /// What errors call it.
    pub(super) name: String,
}

impl Pem {
    pub(super) fn new(bytes: &[u8], name: impl Into<String>) -> Self {
        // PEM is ASCII, so this undoes byte-order marks and PowerShell's UTF-16.
        let ascii: String =
            bytes.iter().filter(|byte| matches!(byte, 1..128)).map(|&byte| byte as char).collect();
        // `cat` joins two markers if the first file lacks its last line end.
        let ascii = ascii.replace("----------", "-----\n-----");
        let text = ascii.lines().flat_map(|line| [line.trim(), "\n"]).collect();
        Self { text, name: name.into() }
    }

    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let (mut bytes, name) = (Vec::new(), path.display().to_string());
        match File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(size) if size as u64 <= FILE_BYTES => Ok(Self::new(&bytes, name)),
            Ok(_) => Err(Self::new(&[], name).refuse("it is larger than 16 MiB")),
            Err(error) => Err(io::Error::new(error.kind(), format!("cannot read {name}: {error}"))),
        }
    }

    /// At least one.
    pub(super) fn certificates(&self) -> io::Result<Vec<CertificateDer<'static>>> {
        match CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(found) if found.is_empty() => Err(self.refuse("it holds no PEM certificate")),
            found => found.map_err(|_| self.damaged()),
        }
    }

    pub(super) fn key(&self) -> io::Result<PrivateKeyDer<'static>> {
        if self.text.contains("BEGIN ENCRYPTED") || self.text.contains("4,ENCRYPTED") {
            return Err(self.refuse("the key is encrypted; decrypt it with `openssl pkey`"));
        }
        PrivateKeyDer::from_pem_slice(self.text.as_bytes()).map_err(|error| match error {
            Error::NoItemsFound => self.refuse("it holds no PEM private key"),
            _ => self.damaged(),
        })
    }

    /// The parser's own errors quote the text, which may be a key.
    fn damaged(&self) -> io::Error {
        self.refuse("its PEM text is damaged or cut short")
    }

    pub(super) fn refuse(&self, cause: impl Display) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, format!("cannot use {}: {cause}", self.name))
    }
}

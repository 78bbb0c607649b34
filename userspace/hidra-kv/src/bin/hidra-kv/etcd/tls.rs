//! The listeners' certificates. They are read again when their files change, so renewing one needs no
//! restart.

use std::fmt::Display;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{anyhow, ensure, Context, Result};
use parking_lot::Mutex;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::Args;

/// No certificate or key is so large, and the path may be that of a device.
const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct Tls {
    files: Files,
    /// With the times at which the files were last changed.
    loaded: Mutex<(Vec<Option<SystemTime>>, TlsAcceptor)>,
}

struct Files {
    certificate: PathBuf,
    key: PathBuf,
    authority: Option<PathBuf>,
}

impl Tls {
    pub fn load(args: &Args) -> Result<Option<Self>> {
        let Some((certificate, key)) = args.cert_file.clone().zip(args.key_file.clone()) else {
            return Ok(None);
        };
        let files = Files { certificate, key, authority: args.trusted_ca_file.clone() };
        Ok(Some(Self { loaded: Mutex::new((files.times(), files.load()?)), files }))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let ((loaded_times, acceptor), times) = (&mut *self.loaded.lock(), self.files.times());
        if *loaded_times != times {
            *loaded_times = times;
            match self.files.load() {
                Ok(new) => *acceptor = new,
                Err(error) => tracing::warn!("keeping the old certificates: {error:#}"),
            }
        }
        acceptor.clone()
    }
}

impl Files {
    fn times(&self) -> Vec<Option<SystemTime>> {
        let paths = [&self.certificate, &self.key].into_iter().chain(&self.authority);
        paths.map(|path| fs::metadata(path).and_then(|it| it.modified()).ok()).collect()
    }

    fn load(&self) -> Result<TlsAcceptor> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = match &self.authority {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                let added =
                    certificates(path, &read(path)?)?.into_iter().try_for_each(|it| roots.add(it));
                added.with_context(|| format!("{} has a damaged certificate", path.display()))?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()?
            }
        };
        let key = private_key(&self.key, &read(&self.key)?)?;
        let chain = certificates(&self.certificate, &read(&self.certificate)?)?;
        let builder = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier);
        let config = builder.with_single_cert(chain, key);
        let mut config = config.map_err(|it| anyhow!(explain(it))).with_context(|| {
            format!("cannot use {} with {}", self.certificate.display(), self.key.display())
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

/// The text of a file that has certificates, and of one that has a key.
pub fn read_certificates(path: &Path) -> Result<Vec<u8>> {
    let text = read(path)?;
    certificates(path, &text).map(|_| text)
}

pub fn read_key(path: &Path) -> Result<Vec<u8>> {
    let text = read(path)?;
    private_key(path, &text).map(|_| text)
}

/// rustls refuses two kinds of certificate that etcd takes, and gives only its own names for them.
pub fn explain(error: impl Display) -> String {
    let advice = match format!("{error:#}") {
        it if it.contains("UnsupportedCertVersion") => {
            "is of X.509's version 1; issue it again with an extension, such as subjectAltName"
        }
        it if it.contains("CaUsedAsEndEntity") => {
            "is an authority's own; have the authority issue another"
        }
        it => return it,
    };
    format!("the certificate {advice}")
}

fn private_key(path: &Path, text: &[u8]) -> Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(text);
    key.with_context(|| format!("{} has no private key in PEM without a password", path.display()))
}

fn certificates(path: &Path, text: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text).collect();
    let found = found.with_context(|| format!("{} is damaged", path.display()))?;
    ensure!(!found.is_empty(), "{} has no certificate in PEM", path.display());
    Ok(found)
}

/// An editor may have put a byte order mark in front, which would hide the first block.
fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|it| it.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.with_context(|| path.display().to_string())?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

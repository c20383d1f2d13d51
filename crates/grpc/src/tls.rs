//! The gRPC port's TLS.

use std::error::Error as StdError;
use std::sync::Arc;

use nereid_status::{Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

/// The server's TLS credentials, as PEM text.
pub struct TlsCredentials {
    pub certificate: String,
    pub key: String,
    /// The CA certificate for mutual TLS. If it is set, clients must present a certificate that it signed.
    pub client_root: Option<String>,
}

impl TlsCredentials {
    pub(crate) fn acceptor(&self) -> Result<TlsAcceptor> {
        self.config().map(|config| Arc::new(config).into()).map_err(|cause| {
            let fix = "each must be PEM, and the key must be unencrypted and belong to the certificate";
            Error::invalid(format!("gRPC cannot use these TLS files: {cause}; {fix}"))
        })
    }

    fn config(&self) -> Result<ServerConfig, Box<dyn StdError>> {
        let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        #[allow(deprecated, reason = "ring is the one cryptography library of the build")]
        let provider = Arc::new(ring::default_provider());
        let clients = match &self.client_root {
            Some(root) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(root)?);
                WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(|error| format!("the key: {error}"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(certificates(&self.certificate)?, key)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(config)
    }
}

//! Gives `reqsign` our network, environment and cryptography.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::{digest, hmac, rand, signature};
use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, Result, StaticEnv};

use crate::http::{Request, Transport};
use crate::{Options, pki};

/// A metadata server is on the same machine. Where there is none, its address may swallow requests.
pub const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

pub fn new(options: &Options) -> Context {
    let envs = options.environment.clone();
    Context::new()
        .with_env(StaticEnv { home_dir: envs.get("HOME").map(Into::into), envs })
        .with_http_send(Sender(options.transport.clone()))
        .with_file_read(System)
        .with_crypto(System)
}

struct Sender(Arc<dyn Transport>);

impl std::fmt::Debug for Sender {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Sender")
    }
}

impl HttpSend for Sender {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let (head, body) = request.into_parts();
        let request = Request::new(head.method, &head.uri.to_string()).map_err(unexpected)?;
        let timeout = if request.url.scheme() == "http" { METADATA_TIMEOUT } else { Duration::MAX };
        let sent = self.0.send(Request { headers: head.headers, body, ..request });
        tokio::time::timeout(timeout, sent).await.map_err(unexpected)?.map_err(unexpected)
    }
}

#[derive(Debug)]
struct System;

impl FileRead for System {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        tokio::fs::read(path).await.map_err(|error| unexpected(format!("{path}: {error}")))
    }
}

impl CryptoProvider for System {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let der = pki::pem_blocks(&String::from_utf8_lossy(private_key_pem), "PRIVATE KEY")
            .map_err(unexpected)?
            .concat();
        let key = signature::RsaKeyPair::from_pkcs8(&der).map_err(unexpected)?;
        let mut signed = vec![0; key.public_modulus_len()];
        key.sign(&signature::RSA_PKCS1_SHA256, &rand::SystemRandom::new(), message, &mut signed)
            .map_err(unexpected)?;
        Ok(signed)
    }
}

fn array<const N: usize>(bytes: impl AsRef<[u8]>) -> Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(unexpected)
}

fn unexpected(cause: impl ToString) -> Error {
    Error::unexpected(cause.to_string())
}

//! Gives `reqsign` our network, environment and cryptography, and keeps the failures that it drops.

use std::sync::Arc;

use aws_lc_rs::{digest, hmac, rand, signature};
use bytes::Bytes;
use kanon_api::trust::Failure;
use parking_lot::Mutex;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, Result, StaticEnv};

use super::metadata::MetadataServer;
use crate::http::{Request, Transport, failure_of};
use crate::{Options, pki};

/// One search for credentials.
pub struct Search {
    pub context: Context,
    sender: Sender,
}

impl Search {
    pub fn new(options: &Options, metadata: &Arc<MetadataServer>) -> Self {
        let envs = options.environment.clone();
        let sender = Sender {
            transport: options.transport.clone(),
            metadata: metadata.clone(),
            last_failure: Arc::default(),
        };
        let context = Context::new()
            .with_env(StaticEnv { home_dir: envs.get("HOME").map(Into::into), envs })
            .with_http_send(sender.clone())
            .with_file_read(System)
            .with_crypto(System);
        Self { context, sender }
    }

    /// What was found, or else what really went wrong.
    pub fn conclude<T>(&self, found: Result<Option<T>>) -> crate::Result<T> {
        match (found, self.sender.last_failure.lock().take()) {
            (Ok(Some(found)), _) => Ok(found),
            (_, Some(failure)) => Err(failure),
            (Err(error), None) => Err(Failure::refused(kanon_runtime::with_causes(&error))),
            (Ok(None), None) => Err(Failure::refused("none are configured")),
        }
    }
}

#[derive(Clone)]
struct Sender {
    transport: Arc<dyn Transport>,
    metadata: Arc<MetadataServer>,
    last_failure: Arc<Mutex<Option<Failure>>>,
}

impl std::fmt::Debug for Sender {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Sender")
    }
}

impl HttpSend for Sender {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        // The next source would be another identity, which must not stand in during an outage.
        if let Some(outage @ Failure::Unavailable(_)) = &*self.last_failure.lock() {
            return Err(unexpected(outage));
        }
        let (head, body) = request.into_parts();
        let request = Request::new(head.method, &head.uri.to_string()).map_err(unexpected)?;
        let request = Request { headers: head.headers, body, ..request };
        let description = request.describe();
        let answer = match request.url.scheme() {
            "http" => self.metadata.ask(&*self.transport, request).await,
            _ => request.send(&*self.transport).await.map_err(Failure::from),
        };
        *self.last_failure.lock() = match &answer {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(failure_of(response, &description)),
            Err(failure) => Some(failure.clone()),
        };
        answer.map_err(unexpected)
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

//! Whether an envelope's signer is trusted, as far as that can be told without the network.

use jiff::Timestamp;

use super::chain::{self, Purpose};
use super::envelope::Envelope;
use crate::pki::Certificate;
use crate::pki::timestamp::{self, Stamp};
use crate::{Result, refuse};

pub struct TrustStores {
    pub signers: Vec<Certificate>,
    /// If there are any, a signature needs a timestamp.
    pub timestamp_authorities: Vec<Certificate>,
}

/// A signature that holds unless a certificate is revoked.
#[derive(Debug)]
pub struct Trusted {
    /// Empty if no timestamp was needed.
    pub timestamp_chain: Vec<Certificate>,
    /// When the answer would change.
    pub until: Option<Timestamp>,
}

impl TrustStores {
    pub fn parse(signers: &str, timestamp_authorities: &str) -> Result<Self> {
        let parse = |pem| {
            Certificate::all_in(pem)
                .map_err(|failure| failure.context("failed to parse certificates"))
        };
        let timestamp_authorities = if timestamp_authorities.is_empty() {
            Vec::new()
        } else {
            parse(timestamp_authorities)?
        };
        Ok(Self { signers: parse(signers)?, timestamp_authorities })
    }

    pub fn check(&self, envelope: &Envelope) -> Result<Trusted> {
        let (chain, now) = (envelope.certificates.as_slice(), Timestamp::now());
        if !chain.iter().any(|certificate| self.signers.contains(certificate)) {
            refuse!("signature is not produced by a trusted signer");
        }
        chain::check(chain, Purpose::Code)?;
        if let Some(expiry) = envelope.expiry.filter(|expiry| *expiry <= now) {
            refuse!("digital signature has expired on {expiry}");
        }
        if self.timestamp_authorities.is_empty() {
            chain.iter().try_for_each(|certificate| certificate.check_valid_at(now))?;
            let until = chain.iter().map(Certificate::not_after).chain(envelope.expiry).min();
            return Ok(Trusted { timestamp_chain: Vec::new(), until });
        }
        Ok(Trusted { timestamp_chain: self.check_timestamp(envelope)?, until: envelope.expiry })
    }

    /// Returns the timestamp authority's chain.
    fn check_timestamp(&self, envelope: &Envelope) -> Result<Vec<Certificate>> {
        let Some(token) = &envelope.timestamp else {
            refuse!("no timestamp countersignature was found in the signature envelope")
        };
        let Stamp { earliest, latest, chain } =
            timestamp::verify_strictly(token, &envelope.signature, &self.timestamp_authorities)?;
        chain::check(&chain, Purpose::Timestamps)?;
        for certificate in &envelope.certificates {
            let (start, end) = (certificate.not_before(), certificate.not_after());
            if earliest < start || end < latest {
                refuse!(
                    "certificate {:?} is valid from {start} to {end}, but the timestamp is between {earliest} and {latest}",
                    certificate.name()
                );
            }
        }
        Ok(chain)
    }
}

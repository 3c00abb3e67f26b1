use aws_lc_rs::digest::{self, Digest};
use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
use kanon_api::trust::HashAlgorithm::{self, Sha224, Sha256, Sha384, Sha512};
use kanon_value::Value;
use x509_cert::der::asn1::{BitString, UintRef};
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::der::{Any, Decode, Encode};
use x509_cert::spki::{AlgorithmIdentifierOwned, ObjectIdentifier, SubjectPublicKeyInfoOwned};

use super::{hash, pem, pem_blocks};
use crate::{OrRefuse, Result, decode_base64_url, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    P256,
    P384,
    P521,
    Rsa,
    Ed25519,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    kind: Kind,
    info: SubjectPublicKeyInfoOwned,
    der: Vec<u8>,
}

impl PublicKey {
    pub fn from_pem(text: &str) -> Result<Self> {
        let mut blocks =
            pem_blocks(text, "PUBLIC KEY")?.into_iter().chain(pem_blocks(text, "RSA PUBLIC KEY")?);
        match blocks.next() {
            Some(der) => Self::from_der(&der),
            None => refuse!("PEM decoding failed"),
        }
    }

    /// A SubjectPublicKeyInfo, or a bare RSA key.
    pub fn from_der(der: &[u8]) -> Result<Self> {
        if <[UintRef<'_>; 2]>::from_der(der).is_ok() {
            return Self::from_parts(rfc5912::RSA_ENCRYPTION, Some(Any::null()), der);
        }
        Self::from_info(SubjectPublicKeyInfoOwned::from_der(der).or_refuse("invalid public key")?)
    }

    pub fn from_jwk(jwk: &Value) -> Result<Self> {
        let field = |name| decode_base64_url(jwk.str_at(&[name]), "the key");
        let curve = match jwk.str_at(&["crv"]) {
            "P-256" => rfc5912::SECP_256_R_1,
            "P-384" => rfc5912::SECP_384_R_1,
            "P-521" => rfc5912::SECP_521_R_1,
            "Ed25519" => return Self::of_ed25519(&field("x")?),
            "" => {
                let (modulus, exponent) = (field("n")?, field("e")?);
                let encode = || [UintRef::new(&modulus)?, UintRef::new(&exponent)?].to_der();
                return Self::from_der(&encode().or_refuse("invalid RSA key")?);
            }
            other => refuse!("unsupported curve {other:?}"),
        };
        let uncompressed = [vec![4], field("x")?, field("y")?].concat();
        Self::from_parts(rfc5912::ID_EC_PUBLIC_KEY, Some(Any::from(&curve)), &uncompressed)
    }

    pub fn of_ed25519(bits: &[u8]) -> Result<Self> {
        Self::from_parts(rfc8410::ID_ED_25519, None, bits)
    }

    fn from_parts(oid: ObjectIdentifier, parameters: Option<Any>, key: &[u8]) -> Result<Self> {
        let subject_public_key = BitString::from_bytes(key).or_refuse("invalid public key")?;
        Self::from_info(SubjectPublicKeyInfoOwned {
            algorithm: AlgorithmIdentifierOwned { oid, parameters },
            subject_public_key,
        })
    }

    pub(super) fn from_info(info: SubjectPublicKeyInfoOwned) -> Result<Self> {
        let curve =
            info.algorithm.parameters.as_ref().and_then(|parameters| parameters.decode_as().ok());
        let kind = match (info.algorithm.oid, curve) {
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_256_R_1)) => Kind::P256,
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_384_R_1)) => Kind::P384,
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_521_R_1)) => Kind::P521,
            (rfc5912::RSA_ENCRYPTION, _) => Kind::Rsa,
            (rfc8410::ID_ED_25519, _) => Kind::Ed25519,
            (other, _) => refuse!("unsupported kind of public key {other}"),
        };
        Ok(Self { kind, der: info.to_der().or_refuse("invalid public key")?, info })
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub(super) fn bits(&self) -> &[u8] {
        self.info.subject_public_key.raw_bytes()
    }

    pub fn ed25519_bits(&self) -> Option<&[u8]> {
        (self.kind == Kind::Ed25519).then(|| self.bits())
    }

    pub fn to_pem(&self) -> String {
        pem("PUBLIC KEY", &self.der)
    }

    /// The hash that goes with this key when nothing names one.
    pub fn usual_hash(&self) -> HashAlgorithm {
        match self.kind {
            Kind::P256 | Kind::Rsa => Sha256,
            Kind::P384 => Sha384,
            Kind::P521 | Kind::Ed25519 => Sha512,
        }
    }

    pub fn verifies(&self, algorithm: HashAlgorithm, message: &[u8], signature: &[u8]) -> bool {
        match self.kind {
            Kind::Ed25519 => self.verifies_with(&lc::ED25519, message, signature),
            _ => self.verifies_hash(algorithm, hash(algorithm, message).as_ref(), signature),
        }
    }

    pub fn verifies_hash(&self, algorithm: HashAlgorithm, hashed: &[u8], signature: &[u8]) -> bool {
        let (schemes, width): (&[&'static dyn VerificationAlgorithm], _) =
            match (self.kind, algorithm) {
                (Kind::P256, _) => (&[&lc::ECDSA_P256_SHA256_ASN1], &digest::SHA256),
                (Kind::P384, _) => (&[&lc::ECDSA_P384_SHA384_ASN1], &digest::SHA384),
                (Kind::P521, _) => (&[&lc::ECDSA_P521_SHA512_ASN1], &digest::SHA512),
                (Kind::Rsa, Sha256) => (
                    &[&lc::RSA_PKCS1_2048_8192_SHA256, &lc::RSA_PSS_2048_8192_SHA256],
                    &digest::SHA256,
                ),
                (Kind::Rsa, Sha384) => (
                    &[&lc::RSA_PKCS1_2048_8192_SHA384, &lc::RSA_PSS_2048_8192_SHA384],
                    &digest::SHA384,
                ),
                (Kind::Rsa, Sha512) => (
                    &[&lc::RSA_PKCS1_2048_8192_SHA512, &lc::RSA_PSS_2048_8192_SHA512],
                    &digest::SHA512,
                ),
                (Kind::Rsa, Sha224) | (Kind::Ed25519, _) => return false,
            };
        // ECDSA reads a hash as a number, cut to the curve's size, so any hash fits any curve.
        let mut fitted = vec![0; width.output_len().saturating_sub(hashed.len())];
        fitted.extend(hashed.iter().take(width.output_len()));
        let Ok(fitted) = Digest::import_less_safe(&fitted, width) else { return false };
        schemes.iter().any(|scheme| {
            UnparsedPublicKey::new(*scheme, self.bits()).verify_digest(&fitted, signature).is_ok()
        })
    }

    /// Checks a signature under the algorithm that JWS and COSE call `name`.
    pub fn verifies_jose(&self, name: &str, message: &[u8], signature: &[u8]) -> bool {
        let scheme: &'static dyn VerificationAlgorithm = match (self.kind, name) {
            (Kind::Rsa, "PS256") => &lc::RSA_PSS_2048_8192_SHA256,
            (Kind::Rsa, "PS384") => &lc::RSA_PSS_2048_8192_SHA384,
            (Kind::Rsa, "PS512") => &lc::RSA_PSS_2048_8192_SHA512,
            (Kind::P256, "ES256") => &lc::ECDSA_P256_SHA256_FIXED,
            (Kind::P384, "ES384") => &lc::ECDSA_P384_SHA384_FIXED,
            (Kind::P521, "ES512") => &lc::ECDSA_P521_SHA512_FIXED,
            _ => return false,
        };
        self.verifies_with(scheme, message, signature)
    }

    /// Checks the signature of a certificate, revocation list or OCSP response.
    pub(super) fn verifies_x509(
        &self,
        algorithm: &AlgorithmIdentifierOwned,
        signed: &impl Encode,
        signature: &BitString,
    ) -> bool {
        let (Ok(key_id), Ok(signature_id), Ok(message)) =
            (Any::encode_from(&self.info.algorithm), Any::encode_from(algorithm), signed.to_der())
        else {
            return false;
        };
        webpki::ALL_VERIFICATION_ALGS.iter().any(|scheme| {
            scheme.public_key_alg_id().as_ref() == key_id.value()
                && scheme.signature_alg_id().as_ref() == signature_id.value()
                && scheme.verify_signature(self.bits(), &message, signature.raw_bytes()).is_ok()
        })
    }

    fn verifies_with(
        &self,
        scheme: &'static dyn VerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        UnparsedPublicKey::new(scheme, self.bits()).verify(message, signature).is_ok()
    }
}

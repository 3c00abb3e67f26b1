//! JSON Web Tokens. A token whose signature does not verify is an error; one that verifies and is
//! out of date is not `Valid`.

use aws_lc_rs::hmac;
use aws_lc_rs::signature::{self as sig, RsaPublicKeyComponents, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kanon_value::{Value, go, json};

use super::message;
use crate::error::{Fallible, fail};
use crate::library::kyverno::data::decoded;
use crate::library::kyverno::lookups::fetch;
use crate::library::{Call, Function, function};
use crate::val::{List, Outcome, Val};
use crate::{Effect, HttpCall, Type};

pub(super) const TOKEN: &str = "jwt.Token";

/// What checking one signature costs.
const SIGNATURE_COST: usize = 5_000;

pub(crate) const FUNCTIONS: &[Function] = &[
    function("jwt.Decode(string, T) jwt.Token for string|jwk.Set", decode)
        .with_effect(Effect::Clock),
    function("jwks.Fetch(string) jwk.Set", fetch_keys).with_effect(Effect::Http),
];

pub(super) fn token_type() -> Type {
    message(TOKEN, &[], [("Claims", Type::map(Type::String, Type::Dyn)), ("Valid", Type::Bool)])
}

fn fetch_keys<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let url = call.str(0)?;
    let (status, body) =
        fetch(call, HttpCall { url, headers: Vec::new(), body: None, ca_bundle: None })?;
    let keys = match body.get("keys") {
        Some(keys @ Value::List(_)) if status == 200 => keys.clone(),
        None if status == 200 && body.get("kty").is_some() => vec![body].into(),
        _ => return fail!("no key set at {} (status {status})", go::quote(url)),
    };
    call.record_of("jwk.Set", &[("keys", call.keep(keys)?)])
}

fn unpack(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

struct Token<'t> {
    header: Value,
    claims: Value,
    signed: &'t [u8],
    signature: Vec<u8>,
}

impl<'t> Token<'t> {
    fn parse(text: &'t str) -> Option<Self> {
        let (signed, signature) = text.trim().rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let object =
            |part| json::parse(&unpack(part)?).ok().filter(|value| value.as_map().is_some());
        let (header, claims) = (object(header)?, object(claims)?);
        Some(Self { header, claims, signed: signed.as_bytes(), signature: unpack(signature)? })
    }

    fn algorithm(&self) -> &str {
        self.header.str_at(&["alg"])
    }

    fn is_signed_with_secret(&self, secret: &[u8]) -> bool {
        let algorithm = match self.algorithm() {
            "HS256" => hmac::HMAC_SHA256,
            "HS384" => hmac::HMAC_SHA384,
            "HS512" => hmac::HMAC_SHA512,
            _ => return false,
        };
        !secret.is_empty()
            && hmac::verify(&hmac::Key::new(algorithm, secret), self.signed, &self.signature)
                .is_ok()
    }

    /// The key's own type decides how it is used, so a public key never serves as a secret.
    fn is_signed_with(&self, key: &Value) -> bool {
        let part = |name| unpack(key.str_at(&[name])).unwrap_or_default();
        let by_rsa = |parameters| {
            let key = RsaPublicKeyComponents { n: part("n"), e: part("e") };
            key.verify(parameters, self.signed, &self.signature).is_ok()
        };
        let by_curve = |algorithm: &'static dyn sig::VerificationAlgorithm, point: Vec<u8>| {
            UnparsedPublicKey::new(algorithm, point).verify(self.signed, &self.signature).is_ok()
        };
        let point = || [vec![4], part("x"), part("y")].concat();
        match (key.str_at(&["kty"]), self.algorithm()) {
            (_, used) if key.get("alg").is_some_and(|meant| meant.as_str() != Some(used)) => false,
            _ if !matches!(key.str_at(&["use"]), "" | "sig") => false,
            ("oct", _) => self.is_signed_with_secret(&part("k")),
            ("RSA", "RS256") => by_rsa(&sig::RSA_PKCS1_2048_8192_SHA256),
            ("RSA", "RS384") => by_rsa(&sig::RSA_PKCS1_2048_8192_SHA384),
            ("RSA", "RS512") => by_rsa(&sig::RSA_PKCS1_2048_8192_SHA512),
            ("RSA", "PS256") => by_rsa(&sig::RSA_PSS_2048_8192_SHA256),
            ("RSA", "PS384") => by_rsa(&sig::RSA_PSS_2048_8192_SHA384),
            ("RSA", "PS512") => by_rsa(&sig::RSA_PSS_2048_8192_SHA512),
            ("EC", "ES256") => by_curve(&sig::ECDSA_P256_SHA256_FIXED, point()),
            ("EC", "ES384") => by_curve(&sig::ECDSA_P384_SHA384_FIXED, point()),
            ("EC", "ES512") => by_curve(&sig::ECDSA_P521_SHA512_FIXED, point()),
            ("OKP", "EdDSA") => by_curve(&sig::ED25519, part("x")),
            _ => false,
        }
    }

    /// A token names its key, unless the set has only one.
    fn is_signed_with_one_of(&self, call: &Call<'_, '_>, keys: &[Value]) -> Fallible<bool> {
        call.charge(keys.len())?;
        let key = match (self.header.get("kid"), keys) {
            (None, [only]) => Some(only),
            (None, _) => None,
            (wanted, _) => keys.iter().find(|key| key.get("kid") == wanted),
        };
        Ok(key.is_some_and(|key| self.is_signed_with(key)))
    }

    fn is_current(&self, now: i64) -> bool {
        let holds = |claim, rule: fn(i64, i64) -> bool| {
            self.claims
                .get(claim)
                .is_none_or(|time| time.as_f64().is_some_and(|time| rule(now, time as i64)))
        };
        holds("exp", |now, end| now < end)
            && ["nbf", "iat"].into_iter().all(|it| holds(it, |now, start| now >= start))
    }
}

fn decode<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    call.charge(SIGNATURE_COST)?;
    let Some(mut token) = Token::parse(call.str(0)?) else {
        return fail!("jwt.Parse: failed to parse token: invalid JWT");
    };
    let is_signed = match call.value(1) {
        Val::String(secret) => token.is_signed_with_secret(secret.as_bytes()),
        set => match super::zeroed::find(set, "keys") {
            Some(Val::List(List::Json(keys))) => token.is_signed_with_one_of(call, keys)?,
            _ => false,
        },
    };
    if !is_signed {
        return fail!("jwt.Parse: could not verify message using any of the signatures or keys");
    }
    let is_valid = token.is_current(call.host.now().as_second());
    if let Some(audience @ Value::String(_)) = token.claims.get_mut("aud") {
        *audience = vec![audience.clone()].into();
    }
    call.record_of(
        TOKEN,
        &[("Claims", decoded(call, token.claims)?), ("Valid", Val::Bool(is_valid))],
    )
}

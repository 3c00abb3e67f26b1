//! What a token says: that a hash existed at a time, give or take its accuracy.

use der::{Any, Decode, Sequence, Tag, Tagged};
use jiff::{SignedDuration, Timestamp};
use x509_cert::spki::ObjectIdentifier;

use super::{INVALID, hash_algorithm};
use crate::pki::hash;
use crate::{OrRefuse, Result, refuse};

/// RFC 3628's policy, which promises an accuracy of a second.
const BASELINE_POLICY: ObjectIdentifier = ObjectIdentifier::new_unwrap("0.4.0.2023.1.1");

pub struct Info {
    pub time: Timestamp,
    pub accuracy: SignedDuration,
}

#[derive(Default, Sequence)]
#[asn1(tag_mode = "IMPLICIT")]
struct Accuracy {
    #[asn1(optional = "true")]
    seconds: Option<u32>,
    #[asn1(context_specific = "0", optional = "true")]
    milliseconds: Option<u32>,
    #[asn1(context_specific = "1", optional = "true")]
    microseconds: Option<u32>,
}

impl Info {
    /// Reads a TSTInfo, which must be about `stamped`.
    pub fn read(der: &[u8], stamped: &[u8]) -> Result<Self> {
        let fields = Vec::<Any>::from_der(der).or_refuse(INVALID)?;
        let [version, policy, imprint, _serial, time, optional @ ..] = fields.as_slice() else {
            refuse!("{INVALID}: its TSTInfo is incomplete")
        };
        if version.decode_as() != Ok(1_u8) {
            refuse!("{INVALID}: unsupported version of TSTInfo");
        }
        time.tag().assert_eq(Tag::GeneralizedTime).or_refuse(INVALID)?;
        // Unlike a certificate's times, this one may have a fraction of a second.
        let time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S%.fZ", time.value())
            .and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time))
            .or_refuse(INVALID)?;
        let [algorithm, hashed]: [Any; 2] = imprint.decode_as().or_refuse(INVALID)?;
        let algorithm = hash_algorithm(&algorithm.decode_as().or_refuse(INVALID)?)?;
        if hash(algorithm, stamped).as_ref() != hashed.value() {
            refuse!("the timestamp is of another signature");
        }
        let stated = optional.first().filter(|field| field.tag() == Tag::Sequence);
        let stated = stated.map(Any::decode_as::<Accuracy>).transpose().or_refuse(INVALID)?;
        let accuracy = match stated.unwrap_or_default().duration() {
            SignedDuration::ZERO if policy.value() == BASELINE_POLICY.as_bytes() => {
                SignedDuration::from_secs(1)
            }
            stated => stated,
        };
        Ok(Self { time, accuracy })
    }
}

impl Accuracy {
    fn duration(&self) -> SignedDuration {
        let [seconds, milliseconds, microseconds] =
            [self.seconds, self.milliseconds, self.microseconds]
                .map(|part| i64::from(part.unwrap_or_default()));
        SignedDuration::from_micros(seconds * 1_000_000 + milliseconds * 1_000 + microseconds)
    }
}

//! What the two Secrets need next. A new CA is trusted beside the old one, then the server's
//! certificate moves to it, and only then is the old one dropped, so no request meets a mismatch.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::material::{Certificate, DAY, Material, SERVER_LIFE};

/// Longer than a replica can miss a change to a Secret.
const OVERLAP: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    NewAuthority,
    NewServerCertificate,
    DropOldAuthorities,
}

pub fn next_step(
    authority: &Material,
    server: &Material,
    hosts: &[String],
    renew_before: Duration,
    now: Timestamp,
) -> Option<Step> {
    // A margin as long as a certificate's life would renew it for ever.
    let margin = renew_before.min(SERVER_LIFE - DAY);
    let lasts = |it: &&Certificate| {
        Duration::try_from(now.duration_until(it.expires)).is_ok_and(|left| left > margin)
    };
    let Some(current) = authority.own().map(|(certificate, _)| certificate).filter(lasts) else {
        return Some(Step::NewAuthority);
    };
    let serving = server.own().map(|(certificate, _)| certificate).filter(lasts);
    let Some(serving) =
        serving.filter(|it| it.is_signed_by(current) && hosts.iter().all(|host| it.is_for(host)))
    else {
        return Some(Step::NewServerCertificate);
    };
    (authority.certificates.len() > 1 && now.duration_since(serving.issued) >= OVERLAP)
        .then_some(Step::DropOldAuthorities)
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;
    use crate::KeyAlgorithm::{self, Ecdsa};

    const MARGIN: Duration = DAY.saturating_mul(15);

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + number * 24 * 3600).unwrap()
    }

    fn hosts() -> Vec<String> {
        vec!["kyverno-svc.kyverno.svc".into(), "127.0.0.1".into()]
    }

    fn stored(material: &Material) -> Material {
        Material::read(&value!({"data": material.to_data()}))
    }

    fn fresh(algorithm: KeyAlgorithm) -> (Material, Material) {
        let authority = stored(&Material::new_authority(algorithm, day(0)).unwrap());
        let server = stored(&authority.issue(&hosts(), algorithm, day(0)).unwrap());
        (authority, server)
    }

    #[test]
    fn each_certificate_is_renewed_before_it_expires() {
        for algorithm in [KeyAlgorithm::Rsa, Ecdsa, KeyAlgorithm::Ed25519] {
            let (authority, server) = fresh(algorithm);
            let steps = [134, 136, 351]
                .map(|number| next_step(&authority, &server, &hosts(), MARGIN, day(number)));
            assert_eq!(steps, [None, Some(Step::NewServerCertificate), Some(Step::NewAuthority)]);
        }
    }

    #[test]
    fn the_old_authority_outlasts_the_certificate_that_it_signed() {
        let (old, server) = fresh(Ecdsa);
        let mut authority = Material::new_authority(Ecdsa, day(1)).unwrap();
        authority.certificates.splice(0..0, old.certificates);
        assert_eq!(
            next_step(&authority, &server, &hosts(), MARGIN, day(1)),
            Some(Step::NewServerCertificate)
        );
        let server = authority.issue(&hosts(), Ecdsa, day(1)).unwrap();
        let steps =
            [1, 2].map(|number| next_step(&authority, &server, &hosts(), MARGIN, day(number)));
        assert_eq!(steps, [None, Some(Step::DropOldAuthorities)]);
    }

    #[test]
    fn what_is_missing_or_wrong_is_replaced() {
        let ((authority, server), (stranger, _)) = (fresh(Ecdsa), fresh(Ecdsa));
        let step = |authority: &Material, server: &Material, hosts: &[String]| {
            next_step(authority, server, hosts, MARGIN, day(0))
        };
        let garbage =
            Material::read(&value!({"data": {"tls.crt": "bm90IFBFTQ==", "tls.key": "!"}}));
        assert_eq!(step(&garbage, &server, &hosts()), Some(Step::NewAuthority));
        assert_eq!(step(&authority, &garbage, &hosts()), Some(Step::NewServerCertificate));
        assert_eq!(step(&authority, &server, &["::1".into()]), Some(Step::NewServerCertificate));
        assert_eq!(
            step(&Material { key: stranger.key, ..authority }, &server, &hosts()),
            Some(Step::NewAuthority)
        );
    }

    #[test]
    fn a_margin_longer_than_a_life_does_not_renew_for_ever() {
        let (authority, server) = fresh(Ecdsa);
        assert_eq!(next_step(&authority, &server, &hosts(), DAY * 1000, day(0)), None);
    }
}

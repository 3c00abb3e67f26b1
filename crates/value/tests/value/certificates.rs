use kanon_value::value;
use kanon_value::x509::{self, DecodeError};

const CERTIFICATE: &str = include_str!("data/certificate.pem");

#[test]
fn a_certificate_has_the_fields_of_the_go_structure() {
    let decoded = x509::decode(CERTIFICATE).unwrap();
    for (path, expected) in [
        (&["Subject", "CommonName"][..], value!("example.test")),
        (&["Issuer", "Organization"], value!(["Example"])),
        (&["Issuer", "Country"], value!(null)),
        (&["PublicKey", "E"], value!(65537)),
        (&["SerialNumber"], value!(4660)),
        (&["NotAfter"], value!("2027-12-25T09:11:16Z")),
        (&["IPAddresses"], value!(["192.0.2.1"])),
        (&["ExtKeyUsage"], value!([2, 1])),
        (&["KeyUsage"], value!(33)),
        (&["MaxPathLen"], value!(-1)),
    ] {
        assert_eq!(decoded.at(path), &expected, "{path:?}");
    }
    assert_eq!(decoded.list_at(&["URIs"])[0].str_at(&["Path"]), "/app");
    assert_eq!(x509::decode_for_cel(CERTIFICATE).unwrap().get("Subject"), None);
}

#[test]
fn signing_requests_decode_and_other_text_does_not() {
    let decoded = x509::decode(include_str!("data/request.pem")).unwrap();
    assert_eq!(decoded.at(&["DNSNames"]), &value!(["example.test"]));
    assert_eq!(x509::decode("text"), Err(DecodeError::NotPem));
    assert_eq!(
        x509::decode(&CERTIFICATE.replace("CERTIFICATE", "KEY")),
        Err(DecodeError::OtherBlock)
    );
}

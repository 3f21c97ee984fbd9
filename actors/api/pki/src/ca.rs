//! The cluster's CA.

use std::net::IpAddr;

use pem::Pem;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod,
    KeyPair, KeyUsagePurpose, SanType, SerialNumber, SigningKey,
};
use ring::digest::{SHA256, digest};
use time::{Duration, OffsetDateTime};
use troupe_bus::tls;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest};

use crate::KeyError;

pub const YEAR: Duration = Duration::days(365);
/// Certificates begin a little in the past, for hosts whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::minutes(5);

pub struct Ca {
    bundle: String,
    /// The predecessor's certificate for this CA, if there was one. It follows every certificate that is issued, so
    /// that whoever still trusts only the predecessor accepts those too.
    cross_certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

/// What a certificate will say.
pub struct CertificateProfile(pub CertificateParams);

/// A certificate with its chain, and its private key, as PEM.
pub struct KeyPairPem {
    pub certificate: String,
    pub key: String,
}

/// A signing request whose signature has been checked.
pub struct SigningRequest {
    /// The subject as it was encoded.
    subject: Vec<u8>,
    pub common_name: String,
    pub organizations: Vec<String>,
    pub alternative_names: Vec<SanType>,
    /// Its `SubjectPublicKeyInfo`, likewise.
    public_key: Vec<u8>,
}

impl CertificateProfile {
    pub fn new(name: &str, lasting: Duration) -> Self {
        let mut params = CertificateParams::default();
        let now = OffsetDateTime::now_utc();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.serial_number = Some(SerialNumber::from_slice(&(rand::random::<u128>() >> 1).to_be_bytes()));
        params.not_before = now - CLOCK_SKEW;
        params.not_after = now + lasting;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        Self(params)
    }

    pub fn client(user: &str, group: &str) -> Self {
        let Self(mut params) = Self::new(user, YEAR);
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Self(params)
    }

    /// For a key that never leaves memory, and is used for as long as the process runs.
    pub fn for_this_process(mut self) -> Self {
        self.0.not_after += YEAR * 9;
        self
    }

    pub fn server(name: &str, hosts: &[&str], addresses: &[IpAddr]) -> Self {
        let Self(mut params) = Self::new(name, YEAR);
        let hosts = hosts.iter().filter_map(|host| (*host).try_into().ok()).map(SanType::DnsName);
        params.subject_alt_names = hosts.chain(addresses.iter().copied().map(SanType::IpAddress)).collect();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Self(params)
    }
}

impl SigningRequest {
    pub fn from_pem(pem: &[u8]) -> Result<Self, KeyError> {
        let (_, block) = x509_parser::pem::parse_x509_pem(pem).map_err(KeyError::unreadable)?;
        let (_, request) = X509CertificationRequest::from_der(&block.contents).map_err(KeyError::unreadable)?;
        let info = &request.certification_request_info;
        let signature = &request.signature_value.data;
        // A request only shows that its sender has the key, so it may also use SHA-1, which TLS does not know.
        if !tls::is_signed_by(&info.subject_pki, &request.signature_algorithm, info.raw, signature) {
            request.verify_signature().map_err(KeyError::unreadable)?;
        }
        let names = request.requested_extensions().into_iter().flatten().flat_map(|extension| match extension {
            ParsedExtension::SubjectAlternativeName(names) => &names.general_names[..],
            _ => &[],
        });
        let (common_name, organizations) = names_in(&info.subject);
        Ok(Self {
            subject: info.subject.as_raw().to_vec(),
            common_name,
            organizations,
            alternative_names: names.filter_map(alternative_name).collect(),
            public_key: info.subject_pki.raw.to_vec(),
        })
    }
}

/// The common name and the organizations of a subject, which are a user and its groups.
pub fn names_in(subject: &x509_parser::x509::X509Name) -> (String, Vec<String>) {
    let common_name = subject.iter_common_name().filter_map(|name| name.as_str().ok()).last().unwrap_or_default();
    let organizations = subject.iter_organization().filter_map(|name| name.as_str().ok());
    (common_name.into(), organizations.map(String::from).collect())
}

fn alternative_name(name: &GeneralName) -> Option<SanType> {
    match *name {
        GeneralName::DNSName(host) => host.try_into().ok().map(SanType::DnsName),
        GeneralName::RFC822Name(mail) => mail.try_into().ok().map(SanType::Rfc822Name),
        GeneralName::URI(uri) => uri.try_into().ok().map(SanType::URI),
        GeneralName::IPAddress(bytes) => {
            let address =
                <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().map(SanType::IpAddress)
        }
        _ => None,
    }
}

impl Ca {
    /// A new CA, as PEM: its own certificate, its predecessor's certificate for it, and its key.
    pub fn generate(name: &str, predecessor: Option<&Self>) -> Result<Vec<u8>, KeyError> {
        let CertificateProfile(mut params) = CertificateProfile::new(name, YEAR * 10);
        let key = tls::new_key()?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let cross = predecessor.map(|ca| params.signed_by(&key, &ca.issuer)).transpose()?;
        let parts =
            [params.self_signed(&key)?.pem(), cross.map(|it| it.pem()).unwrap_or_default(), key.serialize_pem()];
        Ok(parts.concat().into())
    }

    /// From the text of each CA that is trusted. The first signs.
    pub fn new(generations: &[Vec<u8>]) -> Result<Self, KeyError> {
        let blocks = |text| Ok(pem::parse_many(text).map_err(KeyError::unreadable)?.iter().map(encode).collect());
        let generations: Vec<Vec<String>> = generations.iter().map(blocks).collect::<Result<_, KeyError>>()?;
        let Some([own, cross @ .., key]) = generations.first().map(Vec::as_slice) else {
            return Err(KeyError::Missing);
        };
        Ok(Self {
            bundle: generations.iter().filter_map(|blocks| blocks.first().map(String::as_str)).collect(),
            cross_certificate: cross.concat(),
            issuer: Issuer::from_ca_cert_pem(own, KeyPair::from_pem(key)?)?,
        })
    }

    /// The certificates of the CAs that are trusted, as PEM. That of the one which signs comes first.
    pub fn bundle(&self) -> &str {
        &self.bundle
    }

    /// A certificate for a key that is made here.
    pub fn issue(&self, CertificateProfile(params): CertificateProfile) -> Result<KeyPairPem, KeyError> {
        let key = tls::new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem() + &self.cross_certificate;
        Ok(KeyPairPem { certificate, key: key.serialize_pem() })
    }

    /// A certificate for the key of `request`, as PEM.
    pub fn certify(&self, profile: CertificateProfile, request: &SigningRequest) -> Result<String, KeyError> {
        self.sign(profile, None, &request.public_key)
    }

    /// A certificate with the key and the very subject of `request`, as PEM.
    pub fn grant(&self, profile: CertificateProfile, request: &SigningRequest) -> Result<String, KeyError> {
        self.sign(profile, Some(&request.subject), &request.public_key)
    }

    /// rcgen keeps one value for each attribute, though a user may be in several groups, and it knows only the keys that
    /// ring does. So those parts of what it wrote are swapped, and the result is signed again.
    fn sign(
        &self,
        CertificateProfile(mut params): CertificateProfile,
        subject: Option<&[u8]>,
        public_key: &[u8],
    ) -> Result<String, KeyError> {
        params.key_identifier_method = KeyIdMethod::PreSpecified(digest(&SHA256, public_key).as_ref()[..20].into());
        let parts_of = |sequence: &[u8]| {
            yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|part| part.read_der()))
                .map_err(KeyError::unreadable)
        };
        let sequence_of = |parts: &[Vec<u8>]| {
            yasna::construct_der(|writer| {
                writer.write_sequence(|into| parts.iter().for_each(|part| into.next().write_der(part)))
            })
        };
        let draft = parts_of(params.signed_by(self.issuer.key(), &self.issuer)?.der())?;
        let [content, algorithm, _] = <[Vec<u8>; 3]>::try_from(draft).map_err(|_| KeyError::Damaged)?;
        let mut fields = parts_of(&content)?;
        let [_, _, _, _, _, drafted_subject, drafted_key, ..] = &mut fields[..] else { return Err(KeyError::Damaged) };
        *drafted_subject = subject.unwrap_or(drafted_subject).into();
        *drafted_key = public_key.into();
        let content = sequence_of(&fields);
        let signature = self.issuer.key().sign(&content)?;
        let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
        let block = Pem::new("CERTIFICATE", sequence_of(&[content, algorithm, signature]));
        Ok(encode(&block) + &self.cross_certificate)
    }
}

pub(crate) fn encode(block: &Pem) -> String {
    pem::encode_config(block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_granted_certificate_is_trusted_and_keeps_every_group() {
        let ca = Ca::new(&[Ca::generate("test", None).unwrap()]).unwrap();
        let CertificateProfile(mut asked) = CertificateProfile::client("ann", "red");
        asked.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 10]), "blue");
        asked.serial_number = None;
        asked.is_ca = IsCa::NoCa;
        asked.use_authority_key_identifier_extension = false;
        let request = asked.serialize_request(&tls::new_key().unwrap()).unwrap().pem().unwrap();

        let request = SigningRequest::from_pem(request.as_bytes()).unwrap();
        let granted = ca.grant(CertificateProfile::client("", ""), &request).unwrap();

        let [granted, root] = [&granted, ca.bundle()].map(|text| pem::parse(text).unwrap().into_contents());
        let [parsed, root] = [&granted, &root].map(|der| x509_parser::parse_x509_certificate(der).unwrap().1);
        parsed.verify_signature(Some(root.public_key())).unwrap();
        assert_eq!(names_in(parsed.subject()), ("ann".into(), vec!["red".into(), "blue".into()]));
    }
}

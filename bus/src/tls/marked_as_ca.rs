//! Servers whose own certificate says that it is a CA, which `openssl req -x509` and many a chart make them say.
//!
//! Go accepts those, and rustls does not. So their chains are followed here, by rules that are no looser.

use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{ParsedExtension, X509Certificate, parse_x509_certificate};

use super::is_signed_by;

const MAX_INTERMEDIATES: usize = 6;

/// Whether `certificate` is marked so, and comes from one of `roots`. Its names are not looked at.
pub fn is_vouched_for(
    certificate: &CertificateDer,
    intermediates: &[CertificateDer],
    roots: &[CertificateDer],
) -> bool {
    fn parse<'a>(der: &'a CertificateDer) -> Option<X509Certificate<'a>> {
        Some(parse_x509_certificate(der).ok()?.1).filter(may_serve)
    }
    let Some(mut child) = parse(certificate).filter(|it| it.is_ca()) else { return false };
    let roots = Vec::from_iter(roots.iter().filter_map(parse));
    let mut intermediates = Vec::from_iter(intermediates.iter().take(MAX_INTERMEDIATES).filter_map(parse));
    let mut below = 0;
    while !roots.iter().any(|root| has_issued(root, &child, below)) {
        match intermediates.iter().position(|it| it.is_ca() && has_issued(it, &child, below)) {
            Some(parent) => child = intermediates.swap_remove(parent),
            None => return false,
        }
        below += 1;
    }
    true
}

/// A limit that is not checked here, such as a name constraint, refuses the certificate.
fn may_serve(certificate: &X509Certificate) -> bool {
    certificate.validity().is_valid()
        && certificate.extensions().iter().all(|extension| match extension.parsed_extension() {
            ParsedExtension::ExtendedKeyUsage(usage) => usage.server_auth || usage.any,
            ParsedExtension::NameConstraints(_) | ParsedExtension::ParseError { .. } => false,
            ParsedExtension::BasicConstraints(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::SubjectAlternativeName(_) => true,
            _ => !extension.critical,
        })
}

/// `below` is how many intermediates are between `parent` and the server.
fn has_issued(parent: &X509Certificate, child: &X509Certificate, below: u32) -> bool {
    let may_issue = parent.extensions().iter().all(|extension| match extension.parsed_extension() {
        ParsedExtension::BasicConstraints(limits) => {
            limits.ca && limits.path_len_constraint.is_none_or(|max| below <= max)
        }
        ParsedExtension::KeyUsage(usage) => usage.key_cert_sign(),
        _ => true,
    });
    let content = child.tbs_certificate.as_ref();
    may_issue
        && parent.subject().as_raw() == child.issuer().as_raw()
        && is_signed_by(parent.public_key(), &child.signature_algorithm, content, &child.signature_value.data)
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};

    use super::*;

    type Issued = CertifiedIssuer<'static, KeyPair>;
    type Change = fn(&mut CertificateParams);

    fn issue(name: &str, by: Option<&Issued>, change: Change) -> Issued {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        let key = crate::tls::new_key().unwrap();
        match by {
            Some(issuer) => CertifiedIssuer::signed_by(params, key, issuer).unwrap(),
            None => CertifiedIssuer::self_signed(params, key).unwrap(),
        }
    }

    #[test]
    fn every_link_of_the_chain_must_hold() {
        let plain: Change = |_| ();
        let cases: [(&str, [Change; 3], bool); 7] = [
            ("sound", [plain; 3], true),
            (
                "the root allows no intermediate",
                [|it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)), plain, plain],
                false,
            ),
            ("the intermediate is no CA", [plain, |it| it.is_ca = IsCa::ExplicitNoCa, plain], false),
            ("it says nothing of that", [plain, |it| it.is_ca = IsCa::NoCa, plain], false),
            ("it has expired", [plain, |it| it.not_after = it.not_before, plain], false),
            (
                "the server is a client",
                [plain, plain, |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]],
                false,
            ),
            ("an ordinary server is left to rustls", [plain, plain, |it| it.is_ca = IsCa::ExplicitNoCa], false),
        ];
        for (name, [of_root, of_intermediate, of_server], expected) in cases {
            let root = issue("root", None, of_root);
            let intermediate = issue("intermediate", Some(&root), of_intermediate);
            let server = issue("server", Some(&intermediate), of_server);
            let under =
                |root: &Issued| is_vouched_for(server.der(), &[intermediate.der().clone()], &[root.der().clone()]);
            assert_eq!([under(&root), under(&issue("root", None, plain))], [expected, false], "{name}");
        }
    }
}

//! How the API server reaches a webhook, for admission or for conversion.

use troupe_model::Json;
use troupe_model::names::{Check, dns_1035_label, dns_subdomain};

use super::Field;
use super::formats::require;

const VERSIONS: [&str; 2] = ["v1", "v1beta1"];

pub fn client_config(config: Field) {
    let config = config.missing_if(config.count(&["url", "service"]) != 1, "exactly one of url or service is required");
    config.optional("url").is(url);
    config.optional("service").then(|service| {
        // The API reports each of the two as the other.
        service.shown_as("name", "namespace").or_missing("");
        service.shown_as("namespace", "name").or_missing("");
        service
            .at("port")
            .number(|port| (1..=65_535).contains(&port), "port is not valid: must be between 1 and 65535, inclusive");
        service.filled("path").is(path);
    });
}

fn url(url: &str) -> Check {
    const FORM: &str = "; desired format: https://host[/path]";
    let rest = url.split_at_checked(8).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("https://"));
    let (_, rest) = rest.ok_or(format!("'https' is the only allowed URL scheme{FORM}"))?;
    let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let port = host.rsplit(']').next().and_then(|end| end.rsplit_once(':')).map_or("", |(_, port)| port);
    let has = |mark| rest.split_once(mark).is_some_and(|(_, after)| !after.is_empty());
    require(!host.is_empty(), &format!("host must be specified{FORM}"))?;
    require(!host.contains('@'), "user information is not permitted in the URL")?;
    let well_formed =
        !host.contains(' ') && !url.contains(char::is_control) && port.bytes().all(|digit| digit.is_ascii_digit());
    require(well_formed, &format!("url must be a valid URL{FORM}"))?;
    require(!has('#'), "fragments are not permitted in the URL")?;
    require(!has('?'), "query parameters are not permitted in the URL")
}

fn path(path: &str) -> Check {
    let inner = path.strip_prefix('/').ok_or("must start with a '/'")?;
    let segments = inner.strip_suffix('/').unwrap_or(inner).split('/').filter(|_| !inner.is_empty());
    segments.enumerate().try_for_each(|(index, segment)| match segment {
        "" => Err(format!("segment[{index}] may not be empty")),
        _ => dns_subdomain(segment).map_err(|why| format!("segment[{index}]: {why}")),
    })
}

/// The versions of the review that a webhook understands. One must be a version that the server can send.
pub fn review_versions(versions: Field, when_missing: &str) {
    let mut seen = std::collections::BTreeSet::new();
    versions
        .or_missing(when_missing)
        .each(|version| _ = version.invalid_if(!seen.insert(version.text()), "duplicate version").is(dns_1035_label))
        .invalid_if(
            !versions.value.texts().any(|version| VERSIONS.contains(&version)),
            "must include at least one of v1, v1beta1",
        );
}

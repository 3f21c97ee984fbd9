//! Tells a backend who a request is from. It believes these headers from whoever has the front proxy's certificate.

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use troupe_model::{Status, User};

const PREFIX: &str = "x-remote-";
/// What is escaped in a key of `extra`, to make it part of a header's name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Replaces whatever `headers` say of the user.
pub fn assert(headers: &mut HeaderMap, user: &User) -> Result<(), Status> {
    for claimed in Vec::from_iter(headers.keys().filter(|name| name.as_str().starts_with(PREFIX)).cloned()) {
        headers.remove(claimed);
    }
    let mut add = |name: &str, text: &str| {
        let unsendable = || Status::bad_request(format_args!("{text:?} cannot be sent to an aggregated API server"));
        let name = HeaderName::try_from(format!("{PREFIX}{name}")).map_err(|_| unsendable())?;
        // HTTP drops the spaces round a value, which would make one user into another.
        let value = HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| text.trim_ascii() == text);
        headers.try_append(name, value.ok_or_else(unsendable)?).map(drop).map_err(|_| unsendable())
    };
    add("user", &user.name)?;
    if !user.uid.is_empty() {
        add("uid", &user.uid)?;
    }
    user.groups.iter().try_for_each(|group| add("group", group))?;
    user.extra.iter().try_for_each(|(key, values)| {
        let name = format!("extra-{}", utf8_percent_encode(key, ESCAPED));
        values.iter().try_for_each(|value| add(&name, value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_hears_only_of_the_authenticated_user() {
        let mut headers = HeaderMap::new();
        for name in ["x-remote-user", "x-remote-uid", "x-remote-group", "x-remote-extra-scopes", "accept"] {
            headers.append(name, HeaderValue::from_static("own"));
        }
        let mut user = User::new("ann", ["staff"]);
        user.extra.insert("farm.test/pen".into(), vec!["a".into()]);
        assert(&mut headers, &user).unwrap();
        let mut sent = Vec::from_iter(headers.iter().map(|(name, it)| format!("{name}: {}", it.to_str().unwrap())));
        sent.sort();
        let expected = [
            "accept: own",
            "x-remote-extra-farm.test%2fpen: a",
            "x-remote-group: staff",
            "x-remote-group: system:authenticated",
            "x-remote-user: ann",
        ];
        assert_eq!(sent, expected);
    }

    #[test]
    fn a_name_that_would_arrive_as_another_is_refused() {
        for name in [" ann", "ann\t", "ann\r\nx-remote-group: staff"] {
            assert!(assert(&mut HeaderMap::new(), &User::new(name, ["staff"])).is_err(), "{name:?}");
        }
    }
}

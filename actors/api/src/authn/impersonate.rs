//! Acting as someone else, by the `Impersonate-` headers. Each part of the borrowed identity must be allowed.

use std::collections::BTreeMap;

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use troupe_model::user::service_account_in;
use troupe_model::{Resource, Status, User};
use troupe_pipeline::auth::{Access, Authorizer};

/// Who `user` asks to act as, if anyone.
pub fn borrowed(authorizer: Authorizer, user: &User, headers: &HeaderMap) -> Result<Option<User>, Status> {
    let mut name = None;
    let mut uid = None;
    let mut groups = Vec::new();
    let mut extra = BTreeMap::<_, Vec<_>>::new();
    for (header, value) in headers {
        let Some(part) = header.as_str().strip_prefix("impersonate-") else { continue };
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        match (part, part.strip_prefix("extra-")) {
            ("user", _) => name = Some(value).filter(|name| !name.is_empty()),
            ("uid", _) => uid = Some(value),
            ("group", _) => groups.push(value),
            (_, Some(key)) => {
                extra.entry(percent_decode_str(key).decode_utf8_lossy().into_owned()).or_default().push(value)
            }
            _ => {}
        }
    }
    let Some(name) = name else {
        let nothing_asked = uid.is_none() && groups.is_empty() && extra.is_empty();
        return if nothing_asked {
            Ok(None)
        } else {
            Err(Status::bad_request("impersonating a group, UID or extra needs a user"))
        };
    };

    let require = |group, plural, subresource: &str, (namespace, name): (&str, &str)| {
        authorizer
            .require(user, Access::to("impersonate", &Resource::fixed(group, plural).key(namespace, name), subresource))
    };
    let account = service_account_in(&name);
    require("", if account.is_some() { "serviceaccounts" } else { "users" }, "", account.unwrap_or(("", &name)))?;
    groups.iter().try_for_each(|group| require("", "groups", "", ("", group)))?;
    uid.iter().try_for_each(|uid| require("authentication.k8s.io", "uids", "", ("", uid)))?;
    for (key, values) in &extra {
        values.iter().try_for_each(|value| require("authentication.k8s.io", "userextras", key, ("", value)))?;
    }
    let other = match account {
        Some((namespace, name)) if groups.is_empty() => User::service_account(namespace, name),
        _ => User::new(&name, groups),
    };
    Ok(Some(User { uid: uid.unwrap_or_default().into(), extra, impersonator: Some(user.name.clone()), ..other }))
}

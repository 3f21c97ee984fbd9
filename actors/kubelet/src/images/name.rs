//! Whether a text can name an image: `[HOST[:PORT]/]PATH[:TAG][@ALGORITHM:DIGEST]`.

const MAX_NAME_LENGTH: usize = 255;
const MAX_TAG_LENGTH: usize = 128;
const MIN_DIGEST: usize = 32;

/// The registry that `name` begins with, if it does, and the rest.
pub fn split_registry(name: &str) -> (Option<&str>, &str) {
    match name.split_once('/') {
        Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (Some(host), rest),
        _ => (None, name),
    }
}

/// The runtime takes a misspelled name for one that it does not have, and would try to pull it for ever.
pub fn check(image: &str) -> Result<(), &'static str> {
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let (registry, rest) = split_registry(name);
    let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    let is_digest = |digest: &str| {
        digest
            .split_once(':')
            .is_some_and(|(_, sum)| sum.len() >= MIN_DIGEST && sum.bytes().all(|it| it.is_ascii_hexdigit()))
    };
    let is_sound = registry.is_none_or(|host| is_made_of(host, ".-:[]"))
        && path.len() <= MAX_NAME_LENGTH
        && path.split('/').all(|part| is_made_of(part, "._-") && part.trim_matches(['.', '_', '-']) == part)
        && tag.len() <= MAX_TAG_LENGTH
        && is_made_of(tag, "._-")
        && !tag.starts_with(['.', '-'])
        && digest.is_none_or(is_digest);
    match is_sound {
        true if path.bytes().any(|it| it.is_ascii_uppercase()) => {
            Err("invalid reference format: repository name must be lowercase")
        }
        true => Ok(()),
        false => Err("invalid reference format"),
    }
}

fn is_made_of(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_told_from_typing_errors() {
        let digest = format!("sha256:{}", "0a".repeat(32));
        let pinned = format!("example.com:5000/team/app:v1.2_RC@{digest}");
        for good in ["nginx", "a/b__c-d:1", "localhost/app", "[fd00::1]:5000/app", &pinned, &digest] {
            assert_eq!(check(good), Ok(()), "{good}");
        }
        for bad in
            ["", "Nginx", "nginx:", "nginx:1:2", "a//b", "my app", "https://example.com/app", "app@sha256:1", "-a"]
        {
            assert!(check(bad).is_err(), "{bad}");
        }
    }
}

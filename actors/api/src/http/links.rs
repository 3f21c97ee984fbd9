//! Makes the redirects and links of a server that is proxied lead through the proxy too.

use std::sync::LazyLock;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use regex::bytes::{Captures, Regex};
use troupe_model::Status;

use super::{Response, header, whole};
use crate::body::{Gathered, gather};

/// A larger page is passed on as it is.
const MAX_PAGE_BYTES: usize = 4 << 20;
const URL_ATTRIBUTES: [&str; 14] = [
    "action",
    "background",
    "cite",
    "classid",
    "codebase",
    "data",
    "formaction",
    "href",
    "icon",
    "longdesc",
    "manifest",
    "poster",
    "src",
    "usemap",
];

/// A comment, or a start tag. The tag of a script or a style takes its content along, which is not markup.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    let rest = r#"(?:[^<>"']|"[^"]*"|'[^']*')*>"#;
    let raw = r"(?:</(?:script|style)|\z)";
    let pattern = format!(r"(?is-u)<!--.*?(?:-->|\z)|(<(?:script|style)\b{rest})(.*?{raw})|(<[a-z]{rest})");
    Regex::new(&pattern).expect("the pattern is sound")
});
static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)(([^\s"'<>/=]+)\s*=\s*)("[^"]*"|'[^']*'|[^\s>]+)"#).expect("the pattern is sound")
});

/// A server at `origin`, which clients reach at `prefix`.
pub struct Proxied<'a> {
    pub origin: &'a str,
    pub prefix: &'a str,
}

impl Proxied<'_> {
    pub async fn rewrite(&self, mut response: Response) -> Result<Response, Status> {
        if let Some(moved) = self.link(header(response.headers(), LOCATION)).and_then(|moved| moved.parse().ok()) {
            response.headers_mut().insert(LOCATION, moved);
        }
        let is_page = header(response.headers(), CONTENT_TYPE).split(';').next() == Some("text/html");
        if !is_page || response.headers().contains_key(CONTENT_ENCODING) || response.status() == 206 {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let body = match gather(body, MAX_PAGE_BYTES).await.map_err(Status::unavailable)? {
            Gathered::Large(body) => body,
            Gathered::Small(page) => {
                head.headers.remove(CONTENT_LENGTH);
                whole(self.page(&page))
            }
        };
        Ok(Response::from_parts(head, body))
    }

    /// `None` for one that needs no change.
    fn link(&self, url: &str) -> Option<String> {
        let path = url.strip_prefix(self.origin).unwrap_or(url);
        let is_own = path.starts_with('/') && !path.starts_with("//");
        is_own.then(|| format!("{}{}", self.prefix, path.strip_prefix(self.prefix).unwrap_or(path)))
    }

    fn page(&self, html: &[u8]) -> Vec<u8> {
        let markup = |found: &Captures| match (found.get(1).or(found.get(3)), found.get(2)) {
            (Some(tag), content) => {
                let tag = ATTRIBUTE.replace_all(tag.as_bytes(), |found: &Captures| self.attribute(found));
                [&*tag, content.map_or(&[][..], |it| it.as_bytes())].concat()
            }
            (None, _) => found[0].into(),
        };
        MARKUP.replace_all(html, markup).into_owned()
    }

    fn attribute(&self, found: &Captures) -> Vec<u8> {
        let is_url = URL_ATTRIBUTES.iter().any(|name| found[2].eq_ignore_ascii_case(name.as_bytes()));
        let (quote, value) = match &found[3] {
            [quote @ (b'"' | b'\''), value @ .., _] => (std::slice::from_ref(quote), value),
            value => (&[][..], value),
        };
        match str::from_utf8(value).ok().filter(|_| is_url).and_then(|url| self.link(url)) {
            Some(moved) => [&found[1], quote, moved.as_bytes(), quote].concat(),
            None => found[0].into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_absolute_links_change() {
        let proxied = Proxied { origin: "http://10.0.0.1:80", prefix: "/p" };
        let changed = [
            (r#"<a title="a > b" HREF="/x?y=1">/x</a>"#, r#"<a title="a > b" HREF="/p/x?y=1">/x</a>"#),
            ("<img src=/x><form action = '/'>", "<img src=/p/x><form action = '/p/'>"),
            (r#"<a href="http://10.0.0.1:80/x">"#, r#"<a href="/p/x">"#),
            (r#"<script src="/x">'<a href="/y">'</script>"#, r#"<script src="/p/x">'<a href="/y">'</script>"#),
        ];
        let kept = [
            r#"<a href="x"><a href="//other/x"><a href="http://10.0.0.1:8080/x"><a href="/p/x">"#,
            r#"<!-- <a href="/x"> --> href="/x" <p title='href="/x"' data-src="/x">"#,
        ];
        for (page, expected) in changed.into_iter().chain(kept.map(|page| (page, page))) {
            assert_eq!(String::from_utf8(proxied.page(page.as_bytes())).unwrap(), expected);
        }
    }
}

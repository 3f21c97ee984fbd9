//! The syntax of field selectors.

use troupe_model::Status;

/// One part of a field selector, as it was written: `status.phase!=Failed`.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldTerm {
    pub field: String,
    pub equal: bool,
    pub value: String,
}

/// Reads a field selector. A backslash protects a comma, an equals sign or itself.
pub fn terms(selector: &str) -> Result<Vec<FieldTerm>, Status> {
    let malformed =
        |part: &str| Status::bad_request(format_args!("invalid selector: '{selector}'; can't understand '{part}'"));
    let mut protected = false;
    let parts = selector.split(|letter| {
        let splits = !protected && letter == ',';
        protected = !protected && letter == '\\';
        splits
    });
    let term = |part: &str| {
        let (field, written) = part.split_once('=').ok_or_else(|| malformed(part))?;
        let (field, equal, written) = match field.strip_suffix('!') {
            Some(field) => (field, false, written),
            None => (field, true, written.strip_prefix('=').unwrap_or(written)),
        };
        let mut value = String::new();
        let mut letters = written.chars();
        while let Some(letter) = letters.next() {
            let letter = if letter == '\\' {
                letters.next().filter(|next| "\\,=".contains(*next))
            } else {
                Some(letter).filter(|plain| *plain != '=')
            };
            value.push(letter.ok_or_else(|| malformed(part))?);
        }
        Ok(FieldTerm { field: field.into(), equal, value })
    };
    parts.filter(|part| !part.is_empty()).map(term).collect()
}

/// The one value that `field` can have under `terms`.
pub fn pinned<'a>(terms: &'a [FieldTerm], field: &str) -> Option<&'a str> {
    terms.iter().find(|term| term.equal && term.field == field).map(|term| term.value.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_operator_is_read_and_nonsense_is_refused() {
        let read: Vec<_> =
            terms("a=1,b==2,,c!=").unwrap().into_iter().map(|term| (term.field, term.equal, term.value)).collect();
        assert_eq!(
            read,
            [("a".into(), true, "1".into()), ("b".into(), true, "2".into()), ("c".into(), false, String::new())]
        );
        for bad in ["a", "a=b=c", r"a=b\", r"a=\x", "a in (b)"] {
            assert_eq!(terms(bad).unwrap_err().code, 400, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn any_value_can_be_written(values in prop::collection::vec(r"[a\\,=!é ]{0,6}", 0..4)) {
            let protect = |value: &String| value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            let selector: Vec<_> = values.iter().map(|value| format!("f={}", protect(value))).collect();
            let read: Vec<_> = terms(&selector.join(",")).unwrap().into_iter().map(|term| term.value).collect();
            prop_assert_eq!(read, values);
        }
    }
}

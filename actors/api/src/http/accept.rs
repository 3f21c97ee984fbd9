//! Reads the `Accept` header.

use troupe_kinds::Handler;
use troupe_model::Status;
use troupe_pipeline::registry::Served;

use crate::read::view::{Encoding, Presentation, RowObject, View};

/// What a request is answered with, which limits the forms that it can have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Object,
    List,
    /// It has no columns.
    Review,
}

impl Answer {
    pub fn to(verb: &str, served: &Served) -> Self {
        match (verb, served.declaration.handler) {
            ("list" | "deletecollection", _) => Self::List,
            (_, Handler::Store) => Self::Object,
            (_, Handler::Review(_) | Handler::Binding) => Self::Review,
        }
    }
}

/// One of the media types that a client lists.
pub struct MediaRange<'a> {
    pub media_type: &'a str,
    parameters: &'a str,
}

impl MediaRange<'_> {
    /// The value of a parameter, or `""`.
    pub fn parameter(&self, name: &str) -> &str {
        let mut pairs = self.parameters.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(found, _)| found.trim() == name).map_or("", |(_, value)| value.trim().trim_matches('"'))
    }

    fn view(&self, row_object: RowObject, answer: Answer) -> Option<View> {
        let encoding = match self.media_type {
            "application/json" | "application/*" | "*/*" | "" => Encoding::Json,
            "application/yaml" => Encoding::Yaml,
            "application/vnd.kubernetes.protobuf" => Encoding::Protobuf,
            _ => return None,
        };
        let api_version = match (self.parameter("g"), self.parameter("v")) {
            ("meta.k8s.io", "v1") => Some("meta.k8s.io/v1"),
            ("meta.k8s.io", "v1beta1") => Some("meta.k8s.io/v1beta1"),
            _ => None,
        };
        let form = match self.parameter("as") {
            "" => Presentation::Whole,
            "Table" if answer != Answer::Review => Presentation::Table(api_version?, row_object),
            "PartialObjectMetadata" if answer != Answer::List => Presentation::Metadata(api_version?),
            "PartialObjectMetadataList" if answer == Answer::List => Presentation::Metadata(api_version?),
            _ => return None,
        };
        Some(View { form, encoding })
    }
}

/// The client's offers, best first.
pub fn offers(accept: &str) -> Vec<MediaRange<'_>> {
    let offer = |text| {
        let (media_type, parameters) = str::split_once(text, ';').unwrap_or((text, ""));
        MediaRange { media_type: media_type.trim(), parameters }
    };
    let mut offers: Vec<_> = accept.split(',').map(offer).collect();
    let quality = |offer: &MediaRange| offer.parameter("q").parse().unwrap_or(1f32);
    offers.sort_by(|left, right| quality(right).total_cmp(&quality(left)));
    offers
}

/// The view to answer in. JSON is a copy of what is stored, so protobuf is sent only to a client that takes no other.
pub fn view(accept: &str, include_object: &str, answer: Answer) -> Result<View, Status> {
    let row_object = match include_object {
        "" | "Metadata" => RowObject::Metadata,
        "None" => RowObject::None,
        "Object" => RowObject::Whole,
        _ if !accept.contains("Table") => RowObject::Metadata,
        other => return Err(Status::bad_request(format_args!("unrecognized includeObject value: {other:?}"))),
    };
    let views = offers(accept).into_iter().filter_map(|offer| offer.view(row_object, answer));
    views.min_by_key(|view| view.encoding == Encoding::Protobuf).ok_or_else(|| {
        let known = [Encoding::Json, Encoding::Yaml, Encoding::Protobuf].map(Encoding::media_type).join(", ");
        Status::new(406, "NotAcceptable", format_args!("only the following media types are accepted: {known}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_known_offer_wins() {
        let table = Presentation::Table("meta.k8s.io/v1", RowObject::Metadata);
        let cases = [
            ("", Presentation::Whole, Encoding::Json),
            ("text/csv, */*", Presentation::Whole, Encoding::Json),
            ("application/json;q=0.5, application/yaml", Presentation::Whole, Encoding::Yaml),
            ("application/json;as=Table;v=v1;g=meta.k8s.io,application/json", table, Encoding::Json),
            ("application/json;as=Table;v=v9;g=meta.k8s.io,application/json", Presentation::Whole, Encoding::Json),
            ("application/vnd.kubernetes.protobuf,application/json", Presentation::Whole, Encoding::Json),
            ("application/vnd.kubernetes.protobuf", Presentation::Whole, Encoding::Protobuf),
        ];
        for (accept, form, encoding) in cases {
            assert_eq!(view(accept, "", Answer::Object), Ok(View { form, encoding }), "{accept}");
        }
        assert_eq!(view("text/csv", "", Answer::Object).unwrap_err().code, 406);
    }

    #[test]
    fn a_review_has_no_table() {
        let table = "application/json;as=Table;v=v1;g=meta.k8s.io";
        assert_eq!(view(table, "", Answer::Review).unwrap_err().code, 406);
        assert_eq!(view(&format!("{table},application/json"), "", Answer::Review), Ok(View::default()));
    }
}

//! GET: one object, a list or a watch, by what the query asks.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use troupe_kinds::field_selector::FieldTerm;
use troupe_model::kinds::Subresource;
use troupe_model::{FieldPath, Json, Revision, Status};

use super::handler_chain::ResourceCall;
use super::query::require_valid;
use super::stalled::cut_off_if_stalled;
use super::{Response, respond, whole};
use crate::body::streamed;
use crate::read;
use crate::read::filter::ListFilter;
use crate::read::list::{Cursor, ListError, Moment, Page};
use crate::read::pieces::ListPieces;
use crate::read::view::{Encoding, View};
use crate::read::watch::{Beginning, WatchRequest};
use troupe_pipeline::scale_of;

const MATCH: FieldPath = FieldPath::new("resourceVersionMatch");
/// A watch that names no timeout lasts between one and two times this, so that clients do not all return at once.
const WATCH_SECONDS: u64 = 1800;

pub async fn get(call: &ResourceCall<'_>, headers: &HeaderMap) -> Result<Response, Status> {
    let api = call.api;
    let served = &call.served;
    let view = call.view(headers)?;
    let object = served.find(&read::no_older_than(api, served, call.query.revision()?).await?, &call.target.key)?;
    if call.subresource == Some(Subresource::Scale) {
        return respond::value(
            200,
            view.encoding,
            &view.reshape(served, scale_of(served, &served.load(&**api, &object).await?))?,
        );
    }
    let mut json = Vec::new();
    view.items(api, served, vec![object])
        .await?
        .iter()
        .try_for_each(|item| view.write_single(served, item, true, &mut json))?;
    json.push(b'\n');
    Ok(respond::with(200, view.encoding.media_type(), whole(view.encoding.transcode(json)?)))
}

pub async fn list(call: &ResourceCall<'_>, headers: &HeaderMap) -> Result<Response, Status> {
    let view = call.view(headers)?;
    match page(call).await {
        Ok(page) => respond_with_page(call, view, page).await,
        Err(ListError::Refused(status)) => Err(status),
        Err(ListError::Expired { status, token }) => {
            let mut body = status.to_value();
            body.slot("metadata").set("continue", token);
            respond::value(status.code, Encoding::Json, &body)
        }
    }
}

/// The objects that the query selects.
pub async fn page(call: &ResourceCall<'_>) -> Result<Page, ListError> {
    let query = &call.query;
    let revision = query.revision()?;
    let matching = query.text("resourceVersionMatch");
    let token = query.text("continue");
    query.number::<i64>("timeoutSeconds")?;
    let matches = !matching.is_empty();
    let any = revision == Some(Revision(0));
    require_valid(
        "ListOptions",
        [
            (matches && revision.is_none())
                .then(|| MATCH.forbidden("resourceVersionMatch is forbidden unless resourceVersion is provided")),
            (matches && !token.is_empty())
                .then(|| MATCH.forbidden("resourceVersionMatch is forbidden when continue is provided")),
            (!matches!(matching, "" | "Exact" | "NotOlderThan"))
                .then(|| MATCH.unsupported(matching, &["Exact", "NotOlderThan", ""])),
            (matching == "Exact" && any)
                .then(|| MATCH.forbidden(r#"resourceVersionMatch "exact" is forbidden for resourceVersion "0""#)),
            query
                .flag("sendInitialEvents")
                .map(|_| FieldPath::new("sendInitialEvents").forbidden("sendInitialEvents is forbidden for list")),
        ],
    )?;
    // Revision 0 asks for whatever is at hand, and all of it.
    let limit = query
        .number::<i64>("limit")?
        .and_then(|limit| usize::try_from(limit).ok())
        .filter(|limit| *limit > 0 && (!any || !token.is_empty()));
    let moment = match revision {
        Some(_) if !token.is_empty() && !any => {
            return Err(Status::bad_request("specifying resource version is not allowed when using continue").into());
        }
        _ if !token.is_empty() => Moment::Continuing(Cursor::decode(token)?),
        None => Moment::Latest,
        Some(revision) if matching == "Exact" || (!matches && limit.is_some()) => Moment::Exactly(revision),
        Some(revision) => Moment::NoOlderThan(revision),
    };
    read::list::list(call.api, &call.served, &filter(call)?, moment, limit).await
}

pub async fn respond_with_page(call: &ResourceCall<'_>, view: View, page: Page) -> Result<Response, Status> {
    let mut pieces = ListPieces::new(call.api.clone(), call.served.clone(), view, page);
    let length = pieces.length();
    // What fails in the first piece gets a Status. Later, all that can be done is to break off.
    let first = pieces.next().await?;
    if pieces.is_done() {
        return Ok(respond::with(200, view.encoding.media_type(), whole(first)));
    }
    let rest = stream::try_unfold((pieces, call.place.clone()), async |(mut pieces, place)| {
        let piece = if pieces.is_done() { None } else { Some(pieces.next().await?) };
        Ok::<_, Status>(piece.map(|piece| (piece, (pieces, place))))
    });
    let all = stream::iter([Ok(first)]).chain(rest.map_err(std::io::Error::other));
    let mut response = respond::with(200, view.encoding.media_type(), streamed(cut_off_if_stalled(all.boxed())));
    response.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    Ok(response)
}

pub async fn watch(call: &ResourceCall<'_>, headers: &HeaderMap) -> Result<Response, Status> {
    let query = &call.query;
    let view = call.view(headers)?;
    let revision = query.revision()?;
    let matching = query.text("resourceVersionMatch");
    let initial = query.flag("sendInitialEvents");
    require_valid(
        "ListOptions",
        [
            (initial.is_some() && matching != "NotOlderThan")
                .then(|| MATCH.forbidden("sendInitialEvents requires setting resourceVersionMatch to NotOlderThan")),
            (initial.is_none() && !matching.is_empty()).then(|| {
                MATCH.forbidden("resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided")
            }),
            (!matches!(matching, "" | "NotOlderThan")).then(|| MATCH.unsupported(matching, &["NotOlderThan"])),
            (!matching.is_empty() && !query.text("continue").is_empty())
                .then(|| MATCH.forbidden("resourceVersionMatch is forbidden when continue is provided")),
        ],
    )?;
    let content_type = match view.encoding {
        Encoding::Json => "application/json",
        Encoding::Protobuf => "application/vnd.kubernetes.protobuf;stream=watch",
        Encoding::Yaml => {
            return Err(Status::new(406, "NotAcceptable", "a watch cannot be sent as YAML; accept application/json"));
        }
    };
    let filter = filter(call)?;
    let bookmarks = query.flag("allowWatchBookmarks") == Some(true);
    let beginning = match (revision.filter(|revision| revision.0 > 0), initial) {
        (Some(revision), None | Some(false)) => Beginning::After(revision),
        (_, initial) => {
            let reached = read::no_older_than(call.api, &call.served, revision).await?.revision();
            if initial == Some(false) {
                Beginning::After(reached)
            } else {
                Beginning::State { marked: bookmarks && initial.is_some() }
            }
        }
    };
    let seconds = query
        .number::<i64>("timeoutSeconds")?
        .and_then(|seconds| u32::try_from(seconds).ok())
        .filter(|seconds| *seconds > 0);
    let lasts =
        Duration::from_secs(seconds.map_or_else(|| rand::random_range(WATCH_SECONDS..WATCH_SECONDS * 2), u64::from));
    let watch = WatchRequest { api: call.api.clone(), served: call.served.clone(), filter, view, bookmarks, lasts };
    let mut pieces = watch.start(beginning).await;
    Ok(respond::stream(content_type, stream::poll_fn(move |context| pieces.poll_recv(context)).map(Ok)))
}

fn filter(call: &ResourceCall) -> Result<ListFilter, Status> {
    let key = &call.target.key;
    let named = (!key.name.is_empty()).then(|| FieldTerm {
        field: "metadata.name".into(),
        equal: true,
        value: key.name.to_string(),
    });
    ListFilter::new(
        &call.served,
        &key.namespace,
        call.query.text("labelSelector"),
        call.terms.iter().cloned().chain(named).collect(),
    )
}

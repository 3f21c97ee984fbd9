//! POST, PUT, PATCH and DELETE: turns the body and the query into a request for the pipeline.

use std::pin::pin;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use http::header::{CONTENT_TYPE, USER_AGENT};
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::{FieldPath, Json, Key, Status};
use troupe_schema::{Schema, body};

use super::handler_chain::ResourceCall;
use super::query::{Query, require_valid};
use super::{Request, Response, header, reads, respond};
use crate::write;
use troupe_pipeline::{DeleteOptions, FieldValidation, MAX_OBJECT_BYTES, Operation, Options, PatchKind};

const MAX_MANAGER_LENGTH: usize = 128;
const DELETIONS_AT_ONCE: usize = 64;
const OBJECT_TYPES: [&str; 3] = ["application/json", "application/yaml", "application/vnd.kubernetes.protobuf"];

pub async fn write(call: &mut ResourceCall<'_>, request: Request) -> Result<Response, Status> {
    let api = call.api;
    let (head, body) = request.into_parts();
    let upload = api.uploads.receive(body, MAX_OBJECT_BYTES).await?;
    let stored = write::stored_bytes(api, &call.served, &call.target.key).await;
    api.uploads.work(upload.bytes.len() + stored, pin!(carry_out(call, &head.headers, &upload.bytes))).await
}

async fn carry_out(call: &mut ResourceCall<'_>, headers: &HeaderMap, bytes: &Bytes) -> Result<Response, Status> {
    let view = call.view(headers)?;
    let content_type = header(headers, CONTENT_TYPE).split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let content_type = content_type.as_str();
    let mut options = options(call, headers)?;
    let mut decode = |allowed: &[&str]| {
        if !content_type.is_empty() && !allowed.contains(&content_type) {
            return Err(unsupported(allowed));
        }
        let decoded = body::decode(content_type, bytes)?;
        options.duplicates = decoded.duplicates;
        options.body = bytes.clone();
        Ok(decoded.value)
    };
    let object_types = &OBJECT_TYPES[..if call.served.custom.is_some() { 2 } else { 3 }];
    let operation = match call.verb {
        "create" => Operation::Create(decode(object_types)?),
        "update" => Operation::Update(decode(object_types)?),
        "patch" => Operation::Patch(patch_kind(call, content_type)?, decode(&[content_type])?),
        _ => {
            let given = if bytes.is_empty() { delete_options_in(&call.query)? } else { decode(&OBJECT_TYPES)? };
            Operation::Delete(delete_options(given, &mut options)?)
        }
    };
    if call.verb == "deletecollection" {
        let page = reads::page(call).await?;
        let requests = page.objects.iter().map(|object| {
            call.request(
                Key { name: object.key.name.clone(), ..call.target.key.clone() },
                operation.clone(),
                options.clone(),
            )
        });
        let api = call.api;
        let delete = async |request| match write::run(api, &request, &mut Vec::new()).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        };
        let deletions: Vec<_> = requests.map(delete).collect();
        stream::iter(deletions).buffer_unordered(DELETIONS_AT_ONCE).try_collect::<()>().await?;
        return reads::respond_with_page(call, view, page).await;
    }
    if let (Operation::Create(eviction), Some(Subresource::Eviction)) = (&operation, call.subresource) {
        options.dry_run |= !eviction["deleteOptions"]["dryRun"].items().is_empty();
    }
    let request = call.request(call.target.key.clone(), operation, options);
    let reply = write::run(call.api, &request, &mut call.warnings).await?;
    // A dry run, or a patch that changes nothing, shows the object and leaves no trace in the history.
    if reply.written_at.is_none() && call.verb != "create" {
        call.record_read().await?;
    }
    respond::value(reply.code, view.encoding, &view.reshape(&call.served, reply.body)?)
}

impl ResourceCall<'_> {
    pub fn request(&self, key: Key, operation: Operation, options: Options) -> troupe_pipeline::Request {
        let request = troupe_pipeline::Request::new(self.user.clone(), self.served.clone(), key, operation);
        troupe_pipeline::Request { subresource: self.subresource, options, ..request }
    }
}

fn unsupported(allowed: &[&str]) -> Status {
    let allowed = allowed.join(", ");
    Status::new(
        415,
        "UnsupportedMediaType",
        format_args!("the body of the request was in an unknown format - accepted media types include: {allowed}"),
    )
}

fn patch_kind(call: &ResourceCall, content_type: &str) -> Result<PatchKind, Status> {
    let force = call.query.flag("force");
    let kinds = [
        ("application/json-patch+json", PatchKind::Json),
        ("application/merge-patch+json", PatchKind::Merge),
        ("application/apply-patch+yaml", PatchKind::Apply { force: force == Some(true) }),
        ("application/strategic-merge-patch+json", PatchKind::Strategic),
    ];
    let kinds = &kinds[..if call.served.custom.is_some() { 3 } else { 4 }];
    let found = kinds.iter().find(|(name, _)| *name == content_type);
    let (_, kind) = found.ok_or_else(|| unsupported(&kinds.iter().map(|(name, _)| *name).collect::<Vec<_>>()))?;
    let applies = matches!(kind, PatchKind::Apply { .. });
    require_valid(
        "PatchOptions",
        [
            (applies && call.query.text("fieldManager").is_empty())
                .then(|| FieldPath::new("fieldManager").required("is required for apply patch")),
            (!applies && force.is_some())
                .then(|| FieldPath::new("force").forbidden("may not be specified for non-apply patch")),
        ],
    )?;
    Ok(*kind)
}

fn options(call: &ResourceCall, headers: &HeaderMap) -> Result<Options, Status> {
    let query = &call.query;
    let path = FieldPath::new("fieldManager");
    let manager = query.text("fieldManager");
    let dry_run = query.all("dryRun").collect::<Vec<_>>();
    let validation = match query.text("fieldValidation") {
        "" | "Warn" => Ok(FieldValidation::Warn),
        "Strict" => Ok(FieldValidation::Strict),
        "Ignore" => Ok(FieldValidation::Ignore),
        other => Err(FieldPath::new("fieldValidation").unsupported(other, &["", "Ignore", "Strict", "Warn"])),
    };
    let kind = match call.verb {
        "create" => "CreateOptions",
        "update" => "UpdateOptions",
        "patch" => "PatchOptions",
        _ => "DeleteOptions",
    };
    require_valid(
        kind,
        [
            (manager.len() > MAX_MANAGER_LENGTH).then(|| path.too_long(MAX_MANAGER_LENGTH)),
            manager.contains(char::is_control).then(|| path.invalid(manager, "must have only printable characters")),
            dry_run_error(&dry_run),
            validation.clone().err(),
        ],
    )?;
    let program = header(headers, USER_AGENT).split('/').next().unwrap_or_default();
    let manager = [manager, &program[..program.floor_char_boundary(MAX_MANAGER_LENGTH)]]
        .into_iter()
        .find(|name| !name.is_empty());
    Ok(Options {
        dry_run: !dry_run.is_empty(),
        manager: manager.unwrap_or("unknown").into(),
        validation: validation.unwrap_or_default(),
        ..Options::default()
    })
}

fn dry_run_error(stages: &[&str]) -> Option<troupe_model::FieldError> {
    stages.iter().any(|stage| *stage != "All").then(|| FieldPath::new("dryRun").unsupported(stages, &["All"]))
}

fn delete_options_in(query: &Query) -> Result<Value, Status> {
    let mut options = json!({"gracePeriodSeconds": query.number::<i64>("gracePeriodSeconds")?, "orphanDependents": query.flag("orphanDependents")});
    options.set("propagationPolicy", query.all("propagationPolicy").next());
    Ok(options)
}

fn delete_options(mut given: Value, options: &mut Options) -> Result<DeleteOptions, Status> {
    if let Some(kind) = given["kind"].as_str().filter(|kind| !matches!(*kind, "" | "DeleteOptions")) {
        return Err(Status::bad_request(format_args!("the body of a DELETE must be DeleteOptions, not {kind}")));
    }
    Schema::built_in("v1", "DeleteOptions").ok_or_else(Status::no_such_path)?.normalize(&mut given)?;
    let dry_run: Vec<_> = given["dryRun"].texts().collect();
    require_valid("DeleteOptions", [dry_run_error(&dry_run)])?;
    options.dry_run |= !dry_run.is_empty();
    DeleteOptions::from_json(&given)
}

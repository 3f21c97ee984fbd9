//! Who is looking, and what there is to look at.

use std::collections::HashSet;

use serde::Serialize;
use smol_str::SmolStr;
use troupe_model::Status;
use troupe_pipeline::auth::Access;

use crate::scene::Scene;

/// Whoever may get the shared SQL login may have a query run with it.
pub const SQL_RIGHT: Access = Access::Path { verb: "post", path: "/troupe/v1/sql/login" };

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Catalog {
    pub user: SmolStr,
    pub may_query: bool,
    pub namespaces: Vec<SmolStr>,
    pub kinds: Vec<KindName>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KindName {
    pub api_version: SmolStr,
    pub kind: SmolStr,
    pub namespaced: bool,
}

pub fn catalog(scene: &Scene) -> Result<Catalog, Status> {
    let viewer = &scene.viewer;
    let mut seen = HashSet::new();
    let mut served = viewer.pipeline.registry.all(viewer.present);
    served.retain(|it| it.kind.is_stored() && it.kind.resource == it.stored_as && seen.insert(it.stored_as.clone()));
    served.sort_by(|one, other| one.kind.name.cmp(&other.kind.name));
    let kinds = served.iter().map(|it| &it.kind).map(|kind| KindName {
        api_version: kind.api_version.clone(),
        kind: kind.name.clone(),
        namespaced: kind.namespaced,
    });
    Ok(Catalog {
        user: viewer.user.name.clone(),
        may_query: viewer.require(SQL_RIGHT).is_ok(),
        namespaces: scene.namespaces(&viewer.scope("")?).iter().map(|it| it.key.name.clone()).collect(),
        kinds: kinds.collect(),
    })
}

//! The column `author`: a name, and after a line break that of whoever acted as that user.

use smol_str::SmolStr;
use troupe_model::store::Origin;

pub fn column(Origin { author, impersonator, .. }: &Origin) -> String {
    let names = [Some(author), impersonator.as_ref()].into_iter().flatten();
    names.map(|name| name.replace('\n', " ")).collect::<Vec<_>>().join("\n")
}

/// The author and the impersonator.
pub fn read(column: &str) -> (SmolStr, Option<SmolStr>) {
    column.split_once('\n').map_or((column.into(), None), |(author, other)| (author.into(), Some(other.into())))
}

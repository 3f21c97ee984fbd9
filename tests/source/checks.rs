//! Rules about the source that the compiler cannot keep: which way imports point, and that field names exist.

mod dependencies;
mod field_lookups;
mod layers;
mod source;

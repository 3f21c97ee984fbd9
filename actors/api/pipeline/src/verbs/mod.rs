//! What each verb and subresource does. What differs from kind to kind is in the kind's declaration.

pub mod binding;
pub mod delete;
pub mod eviction;
pub mod review;
pub mod scale;
pub mod token;
pub mod write;

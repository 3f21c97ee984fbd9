//! The Pod Security Standards.

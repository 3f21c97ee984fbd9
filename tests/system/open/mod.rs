//! SQL, history, `troupe why` and the feed, as outside clients see them.

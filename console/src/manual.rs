//! The queries that the manual shows, so that the console offers the very same.

use serde_json::{Value, json};

const PAGE: &str = include_str!("../../docs/sql.md");

/// Each block of SQL that follows a question, with that question.
pub fn queries() -> Value {
    let blocks = Vec::from_iter(PAGE.split("```"));
    let query = |pair: &[&str]| {
        let text = pair[1].strip_prefix("sql\n")?.trim();
        let (question, _) = pair[0].trim().rsplit("\n\n").next()?.split_once('?')?;
        Some(json!({"question": format!("{question}?"), "text": text}))
    };
    blocks.windows(2).filter_map(query).collect()
}

#[cfg(test)]
mod tests {
    use troupe_model::Json;

    use super::*;

    #[test]
    fn every_query_in_the_manual_is_offered_under_its_question() {
        let queries = queries();
        assert_eq!(queries.items().len(), PAGE.matches("```sql").count());
        assert_eq!(queries[0]["question"], "How full is each node?");
        assert!(queries.items().iter().all(|it| it["text"].text().starts_with("SELECT")));
    }
}

//! Figures that are read at each scrape, in Prometheus's text format.
//!
//! The client library cannot give a sample the time that metrics-server needs, and does not escape labels.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

/// Samples by metric.
#[derive(Default)]
pub struct MetricsPage(BTreeMap<String, String>);

impl MetricsPage {
    pub fn add(&mut self, metric: &str, labels: &[(&str, &str)], value: impl Display) {
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))));
        *self.0.entry(metric.into()).or_default() += &format!("{metric}{{{}}} {value}\n", labels.join(","));
    }
}

impl Display for MetricsPage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(metric, samples)| {
            let kind = if metric.ends_with("_total") { "counter" } else { "gauge" };
            write!(formatter, "# TYPE {metric} {kind}\n{samples}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_a_pod_chose_cannot_break_the_page() {
        let mut page = MetricsPage::default();
        page.add("bytes_total", &[("interface", "a\"\\\n"), ("pod", "web")], 7);
        let sample = r#"bytes_total{interface="a\"\\\n",pod="web"} 7"#;
        assert_eq!(page.to_string(), format!("# TYPE bytes_total counter\n{sample}\n"));
    }
}

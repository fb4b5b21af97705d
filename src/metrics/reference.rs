//! The metric reference, generated from the declarations.

use std::fmt::Write;

use super::{Kind, Metric, output};
use crate::registry::COLLECTORS;
use crate::{engine, snapshot};

const INTRODUCTION: &str = include_str!("reference.md");

/// Every metric, grouped under the collector that feeds it.
pub fn groups() -> Vec<(&'static str, &'static str, Vec<&'static Metric>)> {
    let own = [snapshot::METRICS, output::METRICS].concat();
    let mut groups =
        vec![("driver", "Whether the driver and each GPU answer", engine::METRICS.to_vec())];
    groups.extend(COLLECTORS.iter().map(|spec| (spec.name, spec.about, spec.metrics.concat())));
    groups.push(("self", "The exporter's own state and cost", own));
    groups.retain(|(_, _, metrics)| !metrics.is_empty());
    groups
}

pub fn markdown() -> String {
    let mut page = INTRODUCTION.to_owned();
    for (name, about, metrics) in groups() {
        let _ = write!(page, "\n## {name}\n\n{about}.\n\n");
        page.push_str("| Metric | Type | Per | More labels | Meaning |\n|---|---|---|---|---|\n");
        for metric in metrics {
            let kind = match metric.kind {
                Kind::Gauge => "gauge",
                Kind::Counter => "counter",
                Kind::Histogram => "histogram",
            };
            let tags: Vec<_> = metric.tags.iter().map(|tag| format!("`{tag}`")).collect();
            let (name, scope, help) = (metric.name, metric.scope, metric.help());
            let _ =
                writeln!(page, "| `{name}` | {kind} | {scope} | {} | {help} |", tags.join(", "));
        }
    }
    page
}

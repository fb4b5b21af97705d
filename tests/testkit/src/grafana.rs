//! The shipped dashboards' queries, asked the way Grafana asks them.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::prometheus::{Prometheus, chart_path};

pub const DASHBOARDS: [&str; 4] = ["fleet", "node", "workload", "kernels"];

/// About as many points as a wide panel asks for.
const POINTS: u64 = 1000;

pub fn dashboard(name: &str) -> Value {
    let json = std::fs::read(chart_path(&format!("dashboards/{name}.json"))).unwrap();
    serde_json::from_slice(&json).unwrap()
}

/// The items of a JSON array; none for anything else.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub struct Query {
    pub panel: String,
    pub expression: String,
    is_instant: bool,
}

/// What someone has chosen at the top of a dashboard.
pub struct View<'a> {
    pub range: Duration,
    pub scrape_interval: Duration,
    /// Also taken for the only node of the workload.
    pub node: &'a str,
    pub gpu: &'a str,
    pub workload: &'a str,
}

pub fn queries(name: &str) -> Vec<Query> {
    let dashboard = dashboard(name);
    // A collapsed row holds its panels.
    let targets = items(&dashboard["panels"])
        .flat_map(|panel| items(&panel["panels"]).chain([panel]))
        .flat_map(|panel| items(&panel["targets"]).map(move |target| (panel, target)));
    let query = |(panel, target): (&Value, &Value)| Query {
        panel: panel["title"].as_str().unwrap().to_owned(),
        expression: target["expr"].as_str().unwrap().to_owned(),
        is_instant: target["instant"] == true,
    };
    targets.map(query).collect()
}

impl View<'_> {
    fn step_seconds(&self) -> u64 {
        (self.range.as_secs() / POINTS).max(self.scrape_interval.as_secs())
    }

    /// Puts in the variables, Grafana's own included.
    pub fn fill(&self, text: &str) -> String {
        let (range, scrape) = (self.range.as_secs(), self.scrape_interval.as_secs());
        let rate_interval = (self.step_seconds() + scrape).max(4 * scrape);
        text.replace("$__range_s", &range.to_string())
            .replace("$__range", &format!("{range}s"))
            .replace("$__rate_interval", &format!("{rate_interval}s"))
            .replace("$instance", self.node)
            .replace("$nodes", self.node)
            .replace("$gpu", self.gpu)
            .replace("$workload", self.workload)
    }

    /// The series that the panel would get.
    pub fn ask(&self, prometheus: &Prometheus, query: &Query) -> Result<Vec<Value>, String> {
        let end = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let [start, end] = [end - self.range, end].map(|time| time.as_secs().to_string());
        let (expression, step) = (self.fill(&query.expression), self.step_seconds().to_string());
        let parameters =
            [("query", &*expression), ("start", &start), ("end", &end), ("step", &step)];
        let data = match query.is_instant {
            true => prometheus.api("query", &parameters[..1])?,
            false => prometheus.api("query_range", &parameters)?,
        };
        Ok(items(&data["result"]).cloned().collect())
    }
}

//! A real Prometheus scrapes real daemons. Only the rules' durations are shortened.

use std::collections::BTreeSet;
use std::time::Duration;

use testkit::eventually;
use testkit::grafana::{self, DASHBOARDS, View, items};
use testkit::prometheus::{Pace, Prometheus};

use super::cluster::{Cluster, Node};

const FIRING: &str = r#"ALERTS{alertstate="firing"}"#;

/// The node, GPU and workload to look at. Between them these have something for every panel
/// but those of the optional collectors.
const CHOICES: [[&str; 3]; 4] =
    [["good", ".*", "77"], ["good", "2", "78"], ["worn", ".*", "88"], ["worn", "4", "89"]];

/// One test, since the cluster takes a while to start and the panels need its faults.
#[test]
fn health_is_quiet_each_fault_fires_its_alert_and_every_panel_has_data() {
    let mut cluster = Cluster::start();
    let prometheus = Prometheus::start(Pace::Hurried, &cluster.targets());
    the_figures_are_those_of_the_standin(&prometheus);
    prometheus.until("count(instance:gpus:count == 2) >= 5");
    prometheus.until(&format!("absent({FIRING})"));

    let expected = cluster.fail();
    prometheus.scrape(&cluster.targets());
    let names = expected.iter().map(|(name, _)| name.to_string());
    assert_eq!(names.collect::<BTreeSet<_>>(), super::of_each_rule("alerts", "alert"));
    // Each alert fires for its fault and for nothing else.
    let wanted =
        expected.iter().map(|(name, labels)| format!(r#"ALERTS{{alertname="{name}", {labels}}}"#));
    let wanted = Vec::from_iter(wanted).join(" or ");
    eventually(|| {
        cluster.add_errors();
        std::thread::sleep(Duration::from_millis(500));
        let stray = prometheus.query(&format!("{FIRING} unless ({wanted})"));
        let firing = prometheus.query(FIRING);
        let is_silent = |name: &&str| firing.iter().all(|alert| alert.label("alertname") != *name);
        let silent: Vec<_> = expected.iter().map(|(name, _)| *name).filter(is_silent).collect();
        let is_right = silent.is_empty() && stray.is_empty();
        is_right.then_some(()).ok_or(format!("silent: {silent:?}, stray: {stray:#?}"))
    });

    the_page_names_the_card(&prometheus);
    let load = testkit::KnownLoad::cpu(1, 1);
    cluster.add(Node::with_counters(load.process.pid()));
    prometheus.scrape(&cluster.targets());
    let counted = prometheus.until(r#"gpu_workload_papi_events_total{instance="counters"}"#);
    every_query_has_data(&prometheus, ["counters", ".*", counted[0].label("workload")]);
    every_variable_offers_values(&prometheus);
    let groups = prometheus.rule_groups();
    for rule in groups.iter().flat_map(|group| items(&group["rules"])) {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
}

fn the_figures_are_those_of_the_standin(prometheus: &Prometheus) {
    for (figure, expected) in [
        (r#"avg(gpu:busy:ratio_rate5m{instance="good"})"#, 0.99),
        ("fleet:gpu_tensor_active:avg", 0.935),
        (r#"workload:gpus_held:rate5m{workload="77", user="root"}"#, 2.0),
        (r#"workload:gpus_held:rate5m{workload="78"}"#, 3.0 / 7.0),
        (r#"workload:gpus_busy:rate5m{workload="78"}"#, 0.8 * 3.0 / 7.0),
        (r#"avg(workload_gpu:executing:rate5m{workload="77"})"#, 0.9),
        (r#"avg(workload_gpu:nccl:rate5m{workload="77"})"#, 0.2),
    ] {
        prometheus.until(&format!("abs({figure} / {expected} - 1) < 0.05"));
    }
}

fn the_page_names_the_card(prometheus: &Prometheus) {
    let card = format!("{}, serial 165", nvml_standin::Scenario::uuid(3));
    eventually(|| {
        let alerts = prometheus.api("alerts", &[])?.to_string();
        let is_named =
            alerts.contains(&format!("reboot (lost), GPU 3, PCI 00000000:4B:00.0, {card}"));
        is_named.then_some(()).ok_or(alerts)
    });
}

fn view([node, gpu, workload]: [&str; 3]) -> View<'_> {
    let (range, scrape_interval) = (Duration::from_secs(300), Duration::from_secs(2));
    View { range, scrape_interval, node, gpu, workload }
}

fn every_query_has_data(prometheus: &Prometheus, with_counters: [&str; 3]) {
    let mut waiting: Vec<_> = DASHBOARDS.into_iter().flat_map(grafana::queries).collect();
    eventually(|| {
        waiting.retain(|query| {
            let mut views = CHOICES.into_iter().chain([with_counters]).map(view);
            views.all(|view| {
                let found = view.ask(prometheus, query).unwrap();
                let text = serde_json::to_string(&found).unwrap();
                assert!(!text.contains("NaN") && !text.contains("Inf"), "{}: {text}", query.panel);
                found.is_empty()
            })
        });
        let empty: Vec<_> = waiting.iter().map(|query| (&query.panel, &query.expression)).collect();
        empty.is_empty().then_some(()).ok_or(format!("no data in {empty:#?}"))
    });
}

fn every_variable_offers_values(prometheus: &Prometheus) {
    let view = view(CHOICES[0]);
    for dashboard in DASHBOARDS.map(grafana::dashboard) {
        for variable in items(&dashboard["templating"]["list"]).filter(|one| one["type"] == "query")
        {
            let query = view.fill(variable["query"].as_str().unwrap());
            let arguments = query.strip_prefix("label_values(").and_then(|q| q.strip_suffix(')'));
            let (series, label) = arguments.and_then(|both| both.rsplit_once(", ")).unwrap();
            let values = prometheus.api(&format!("label/{label}/values"), &[("match[]", series)]);
            let chosen = if label == "gpu" {
                "0"
            } else if label == "instance" {
                view.node
            } else {
                view.workload
            };
            assert!(items(&values.unwrap()).any(|value| value == chosen), "{query}");
        }
    }
}

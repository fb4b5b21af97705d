//! The rules and dashboards: their files, and how they behave in a real Prometheus.

mod agents;
mod cluster;
mod generate;
mod live;
mod source;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use expect_test::expect_file;
use regex_lite::Regex;
use serde_json::Value;
use testkit::Ran;
use testkit::grafana::{self, DASHBOARDS, items};
use testkit::prometheus::chart_path;

fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

fn yaml<T: serde::de::DeserializeOwned>(path: PathBuf) -> T {
    yaml_serde::from_str(&fs::read_to_string(&path).unwrap())
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// One field of each rule in a file.
fn of_each_rule(file: &str, field: &str) -> BTreeSet<String> {
    let file: Value = yaml(chart_path(&format!("rules/{file}.yml")));
    let rules = items(&file["groups"]).flat_map(|group| items(&group["rules"]));
    rules.map(|rule| rule[field].as_str().unwrap().to_owned()).collect()
}

/// Runs a file of promtool's tests, and gives its cases of one kind.
fn promtool_cases(file: &str, kind: &str) -> Vec<Value> {
    let path = project_path(&format!("tests/rules/{file}.yml"));
    Ran::of(Command::new("promtool").args(["test", "rules"]).arg(&path)).ok();
    let file: Value = yaml(path);
    items(&file["tests"]).flat_map(|test| items(&test[kind])).cloned().collect()
}

#[test]
fn each_alert_has_a_case_that_fires_one_that_does_not_and_a_runbook_entry() {
    let cases = promtool_cases("alerts", "alert_rule_test");
    let tested = |fires: bool| -> BTreeSet<_> {
        let alike =
            cases.iter().filter(|case| items(&case["exp_alerts"]).next().is_some() == fires);
        alike.map(|case| case["alertname"].as_str().unwrap().to_owned()).collect()
    };
    let runbook = fs::read_to_string(project_path("docs/runbook.md")).unwrap();
    let entries = runbook.lines().filter_map(|line| Some(line.strip_prefix("### ")?.to_owned()));
    for covered in [tested(true), tested(false), entries.collect()] {
        assert_eq!(covered, of_each_rule("alerts", "alert"));
    }
}

#[test]
fn each_recording_rule_has_a_case_with_a_value_and_one_without() {
    let cases = promtool_cases("recording", "promql_expr_test");
    for rule in of_each_rule("recording", "record") {
        let own = cases.iter().filter(|case| case["expr"].as_str().unwrap().contains(&rule));
        let outcomes = own.map(|case| items(&case["exp_samples"]).next().is_some());
        assert_eq!(outcomes.collect::<BTreeSet<_>>().len(), 2, "{rule}");
    }
}

/// Live data cannot show a misspelt name behind an `or` or an `unless`.
#[test]
fn every_metric_that_is_named_exists() {
    let groups = warpgauge::metrics::reference::groups().into_iter();
    let mut known = of_each_rule("recording", "record");
    for metric in groups.flat_map(|(.., metrics)| metrics) {
        let is_histogram = matches!(metric.kind, warpgauge::metrics::Kind::Histogram);
        let endings: &[&str] = if is_histogram { &["_bucket", "_sum", "_count"] } else { &[""] };
        known.extend(endings.iter().map(|ending| format!("{}{ending}", metric.name)));
    }
    known.insert("gpu_instance".to_owned());
    let name = Regex::new(r"\b(\w+:[\w:]+|(gpu|warpgauge)_\w+)").unwrap();
    let strings = Regex::new(r#""[^"]*""#).unwrap();
    let panels = DASHBOARDS.into_iter().flat_map(grafana::queries).map(|query| query.expression);
    let rules = ["recording", "alerts"].into_iter().flat_map(|file| of_each_rule(file, "expr"));
    for expression in panels.chain(rules) {
        for found in name.find_iter(&strings.replace_all(&expression, "")) {
            assert!(known.contains(found.as_str()), "{} in {expression}", found.as_str());
        }
    }
}

fn generated(name: &str) -> Value {
    generate::dashboard(name, &yaml(project_path(&format!("deploy/dashboards/{name}.yml"))))
}

#[test]
fn the_dashboards_are_current() {
    for name in DASHBOARDS {
        let json = format!("{:#}\n", generated(name));
        expect_file![chart_path(&format!("dashboards/{name}.json"))].assert_eq(&json);
    }
}

/// Grafana publishes its schema as TypeScript types, so the compiler is the validator.
#[test]
fn the_dashboards_pass_grafanas_schema_and_a_spoilt_one_does_not() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("grafana-schema");
    fs::create_dir_all(&folder).unwrap();
    for file in ["package.json", "package-lock.json", "schema.ts"] {
        fs::copy(project_path("tests/grafana").join(file), folder.join(file)).unwrap();
    }
    let install = ["ci", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"];
    Ran::of(Command::new("npm").args(install).current_dir(&folder)).ok();

    let good = DASHBOARDS.map(|name| (name, generated(name).to_string()));
    let spoil = |name, from, to| (name, good[0].1.replacen(from, to, 1));
    let spoilt = [
        spoil("wrong-key", r#""gridPos""#, r#""gridPosition""#),
        spoil("wrong-option", r#""colorMode":"value""#, r#""colorMode":"values""#),
        spoil("wrong-custom", r#""fillOpacity""#, r#""opacity""#),
    ];
    let mut compiler = Command::new("node_modules/.bin/tsc");
    compiler.args(["--noEmit", "--strict", "--skipLibCheck", "--module", "node16"]);
    for (name, json) in good.iter().chain(&spoilt) {
        let module = format!("import {{ Checked }} from './schema';\nconst _: Checked =\n{json};");
        fs::write(folder.join(format!("{name}.ts")), module).unwrap();
        compiler.arg(format!("{name}.ts"));
    }
    let ran = Ran::of(compiler.current_dir(&folder));
    let failed = ran.stdout.lines().filter_map(|line| Some(line.split_once(".ts(")?.0));
    let expected = BTreeSet::from(spoilt.map(|(name, _)| name));
    assert_eq!(failed.collect::<BTreeSet<_>>(), expected, "{}{}", ran.stdout, ran.stderr);
}

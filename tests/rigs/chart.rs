//! What can be checked of the chart without a cluster.

use crate::{bash, output, sh};

const TEMPLATE: &str = "helm template deploy/helm/warpgauge";

#[test]
fn it_is_lint_free_and_has_the_program_s_version() {
    sh("helm lint --strict deploy/helm/warpgauge --set image.repository=warpgauge");
    let version = sh("helm show chart deploy/helm/warpgauge | grep ^appVersion");
    assert_eq!(version, format!("appVersion: {}", warpgauge::VERSION));
}

#[test]
fn the_plain_manifests_are_current() {
    expect_test::expect_file!["../../deploy/kubernetes/warpgauge.yaml"]
        .assert_eq(&(sh("scripts/render-manifests") + "\n"));
}

#[test]
fn bad_values_are_refused_by_name() {
    for (values, named) in [
        ("image.repository=", "image.repository"),
        ("kernellog.enabled=true", "kernellog"),
        ("port=80", "port"),
        ("monitor.kind=Probe", "monitor/kind"),
        ("monitor.interval=often", "monitor/interval"),
        ("resources.limit.memory=1Gi", "limit"),
        ("agents.libraryDir=/", "libraryDir"),
        ("kubelet.podResourcesDir=kubelet", "podResourcesDir"),
    ] {
        let mut command = bash(&format!("{TEMPLATE} --set image.repository=warpgauge,{values}"));
        let refusal = output(&mut command).unwrap_err();
        assert!(refusal.split_once("Error").unwrap().1.contains(named), "{refusal}");
    }
}

#[test]
fn the_image_follows_the_options() {
    let (version, digest) = (warpgauge::VERSION, format!("sha256:{}", "0".repeat(64)));
    for (values, image) in [
        ("papi.enabled=true".to_owned(), format!("w:{version}-counters")),
        ("cupti.enabled=true,image.tag=mine".to_owned(), "w:mine".to_owned()),
        (format!("image.tag=mine,image.digest={digest}"), format!("w@{digest}")),
    ] {
        let line = sh(&format!("{TEMPLATE} --set image.repository=w,{values} | grep ' image:'"));
        assert_eq!(line, format!("image: {image:?}"));
    }
}

//! Names, units, labels and absences.

use std::fmt::Write;

use expect_test::expect_file;
use nvml_standin::{Scenario, Status};
use testkit::prometheus::{Pace, Prometheus};
use testkit::{Daemon, FakeProc, assert_near};
use warpgauge::dcgm::fields::{self, FIELDS};
use warpgauge::dcgm::flags::{Effect, FLAGS, long_name};

use super::with_counters;
use crate::allocations::start_container;
use crate::kubelet::kubelet;
use crate::{h100s, process, rig};

#[test]
fn every_field_has_dcgms_unit() {
    let rig = h100s(1);
    rig.change(|s| {
        let gpu = &mut s.gpus[0];
        (gpu.nvlinks, gpu.unowned_mib) = (18, 1234);
        gpu.set("CurrentClocksEventReasons", 0x45);
        // Each of these fields answers with its own number, and each GPM metric with a tenth of it.
        let fields = [3, 4, 5, 6, 29, 30, 38, 45, 52, 59, 74, 75, 76, 77, 78, 79, 142, 143];
        fields.into_iter().for_each(|id| gpu.set(&format!("Field/{id}"), id));
        let metrics = [6, 7, 9, 11, 12, 13, 60, 61].into_iter().chain(248..=260);
        metrics.for_each(|id| gpu.set(&format!("Gpm/{id}"), id));
        gpu.set("Field/31", 1);
    });
    let row = |field: &fields::Field| {
        let (name, _) =
            fields::names().find(|(_, of)| of.is_some_and(|of| of.id == field.id)).unwrap();
        format!("{name}, {}, Help.\n", if field.is_text() { "label" } else { "gauge" })
    };
    let daemon = with_counters(
        &rig,
        &FIELDS.iter().map(row).collect::<String>(),
        &["--metrics.names=dcgm", "--slow-interval=1s"],
    );
    rig.change(|s| s.gpus[0].xids.extend([43, 31]));
    let scrape = daemon.until(&[
        "DCGM_FI_DEV_XID_ERROR 31",
        "DCGM_FI_DEV_NVLINK_THROUGHPUT_TOTAL >0",
        "gpu_* absent",
    ]);

    let mut page = format!("{:#?}\n", scrape.all("DCGM_FI_DEV_XID_ERROR")[0].labels);
    for series in &scrape.series {
        match &*series.name {
            "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION" => {
                assert_near("mJ", series.value, 3600.0 * 692e3, 120.0 * 692e3)
            }
            "DCGM_FI_DEV_NVLINK_THROUGHPUT_L0" => assert_near("one link", series.value, 4e3, 2e3),
            "DCGM_FI_DEV_NVLINK_THROUGHPUT_TOTAL" => {
                assert_near("all links", series.value, 72e3, 36e3)
            }
            name => writeln!(page, "{name} {}", (series.value * 1e6).round() / 1e6).unwrap(),
        }
    }
    assert_eq!(scrape.series.len(), FIELDS.iter().filter(|field| !field.is_text()).count());
    expect_file!["every-field.txt"].assert_eq(&page);
}

#[test]
fn what_a_card_lacks_has_no_series_but_for_dcgms_two_zeros() {
    let rig = rig(Scenario::named("consumer"));
    let daemon = rig.start(&["--metrics.names=both"]);
    let scrape = daemon.until_grown(&daemon.scrape(), "gpu_busy_observed_seconds_total", 0.5);
    scrape.assert(&[
        "DCGM_FI_DEV_MEMORY_TEMP 0",
        "DCGM_FI_DEV_VGPU_LICENSE_STATUS 0",
        "DCGM_FI_DEV_GPU_UTIL 40",
        "gpu_memory_temperature_celsius absent",
        "dcgm_* absent",
    ]);
    for name in [
        "DCGM_FI_PROF",
        "DCGM_FI_DEV_XID_ERRORS",
        "DCGM_FI_DEV_ROW_REMAP_FAILURE",
        "DCGM_FI_DEV_NVLINK",
    ] {
        assert!(!scrape.text.contains(&format!("# TYPE {name}")), "{name}");
    }
    assert_eq!(daemon.log().matches("--collector.cupti").count(), 1);
}

#[test]
fn a_lost_gpu_turns_blank_but_for_its_xid() {
    let rig = h100s(2);
    let daemon = rig.start(&["--metrics.names=dcgm"]);
    rig.change(|s| s.gpus[1].fail("*", Status::GpuIsLost));
    rig.log_xid(1, 79);
    let scrape = daemon.until(&[
        r#"DCGM_FI_DEV_XID_ERRORS{gpu="1",err_code="79"} 79"#,
        r#"DCGM_FI_DEV_GPU_TEMP{gpu="1"} absent"#,
    ]);
    assert_eq!(scrape.all(r#"DCGM*{gpu="1"}"#).len(), 1);
}

#[test]
fn mig_instances_and_selectors() {
    let mut scenario = Scenario::named("mig");
    scenario.gpus.insert(0, Default::default());
    let rig = rig(scenario);
    rig.start(&["--metrics.names=dcgm"]).scrape().assert(&[
        r#"DCGM_FI_DEV_FB_FREE{gpu="1",GPU_I_ID="2",GPU_I_PROFILE="3g.40gb"} 40433"#,
        r#"DCGM_FI_PROF_GR_ENGINE_ACTIVE{GPU_I_ID="3",GPU_I_PROFILE="2g.20gb"} 0.25"#,
        r#"DCGM_FI_DEV_POWER_USAGE{GPU_I_ID="9",GPU_I_PROFILE="1g.10gb"} 692"#,
        r#"DCGM_FI_DEV_GPU_UTIL{gpu="1"} absent"#,
    ]);
    for (selector, expected) in [
        ("f", "0 1.2 1.3 1.9"),
        ("g", "0 1"),
        ("g:1", "1"),
        ("i:7,9", "1.2 1.9"),
        ("g:0+i:8", "0 1.3"),
    ] {
        let scrape = rig.start(&["--metrics.names=dcgm", "-d", selector]).scrape();
        let name = |series: &&testkit::Series| {
            format!("{}.{}", series.label("gpu"), series.label("GPU_I_ID"))
                .trim_end_matches('.')
                .to_owned()
        };
        assert_eq!(
            scrape.all("DCGM_FI_DEV_GPU_TEMP").iter().map(name).collect::<Vec<_>>().join(" "),
            expected
        );
    }
}

#[test]
fn pods_that_share_a_gpu_and_the_old_label_names() {
    let rig = h100s(1);
    FakeProc::new(&rig).spawn(FakeProc::FIRST_PID, &start_container(&rig, "a", 1, 0));
    start_container(&rig, "b", 2, 0);
    rig.change(|s| {
        (s.gpus[0].processes, s.gpus[0].unowned_mib) =
            (vec![process(FakeProc::FIRST_PID, 700, 30)], 5)
    });
    let replica = |number| format!("{}::{number}", Scenario::uuid(0));
    let _kubelet = kubelet(&rig, &[("a", &[replica(0), replica(2)]), ("b", &[replica(1)])]);

    let shared = rig.start(&["--metrics.names=dcgm", "-k", "--kubernetes-virtual-gpus"]).until(&[
        r#"DCGM_FI_DEV_GPU_UTIL{pod=""} 99"#,
        r#"DCGM_FI_DEV_GPU_UTIL{pod="a",pod_uid="00000000-0000-4000-8000-000000000001"} 30"#,
        r#"DCGM_FI_DEV_FB_USED{pod="a"} 700"#,
        r#"DCGM_FI_DEV_FB_USED{pod="b",vgpu="1"} 0"#,
        r#"DCGM_FI_DEV_GPU_TEMP{pod="a",vgpu="2",pod_uid=""} 65"#,
    ]);
    assert_eq!(
        [shared.all("DCGM_FI_DEV_GPU_TEMP").len(), shared.all("DCGM_FI_DEV_FB_USED").len()],
        [3, 3]
    );

    let flags = ["--kubernetes=true", "-o", "-n", "--rbmn", "--kubernetes-enable-pod-uid"];
    let scrape = with_counters(&rig, "dcgm_gpu_temp, gauge, Heat", &flags).until(&[
        r#"dcgm_gpu_temp{pod_name="b",pod_namespace="ml",container_name="main",pod_uid="00000000-0000-4000-8000-000000000002"} 65"#,
        r#"dcgm_gpu_temp{UUID="",Hostname="",vgpu="",modelName="NVIDIA-H100-80GB-HBM3"} 65"#,
    ]);
    assert_eq!(scrape.all("dcgm_gpu_temp")[0].label("uuid"), Scenario::uuid(0));
}

#[test]
fn the_stock_dashboards_queries_give_the_right_values() {
    let rig = h100s(2);
    rig.change(|s| {
        s.gpus[1].set("Temperature/0", 45);
        s.gpus[1].unowned_mib = 2048;
    });
    let daemon = Daemon::start(rig.command(&[]).env("DCGM_EXPORTER_KUBERNETES", "false"));
    let prometheus = Prometheus::start(Pace::Hurried, &[("node", &daemon.address)]);
    let chosen = r#"{instance=~"node", gpu=~"0|1"}"#;
    for query in [
        format!("count(count by (instance, gpu) (DCGM_FI_DEV_GPU_TEMP{chosen})) == 2"),
        format!("avg(DCGM_FI_DEV_GPU_TEMP{chosen}) == 55"),
        format!("sum(DCGM_FI_DEV_POWER_USAGE{chosen}) == 1384"),
        format!("DCGM_FI_DEV_SM_CLOCK{chosen} * 1000000 == 1590000000"),
        format!("DCGM_FI_DEV_GPU_UTIL{chosen} == 99"),
        format!("max(DCGM_FI_DEV_FB_USED{chosen}) == 2048"),
        format!("round(DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{chosen} * 1000) == 935"),
        "DCGM_FI_DEV_MEM_COPY_UTIL == 24 and DCGM_FI_DEV_MEM_CLOCK == 2619".to_owned(),
    ] {
        prometheus.until(&query);
    }
}

#[test]
fn the_migration_pages_tables_are_current() {
    let flags = |effect| {
        let listed = FLAGS
            .iter()
            .filter(|flag| flag.3 == effect)
            .map(|flag| format!("`--{}`", long_name(flag)));
        listed.collect::<Vec<_>>().join(", ")
    };
    let page = include_str!("../../../docs/dcgm-exporter.md");
    let (written, _) = page.split_once("## Flags\n").unwrap();
    let note = "<!-- From here on the page is generated. To refresh: UPDATE_EXPECT=1 scripts/test migration -->";
    let [used, lacking, idle] = [Effect::Used, Effect::Lacking, Effect::NoMeaning].map(flags);
    expect_file!["../../../docs/dcgm-exporter.md"].assert_eq(&format!(
        "{written}## Flags\n\n{note}\n\nEach has its usual variable and short form.\n\n| Effect | Flags |\n|---|---|\n\
         | Works | {used} |\n| Lacking; a warning says so | {lacking} |\n| Has no meaning here; one log line | {idle} |\n\n\
         ## Fields\n\nTheir 1.x names, such as `dcgm_gpu_temp`, work too.\n\n{}",
        fields::markdown()
    ));
}

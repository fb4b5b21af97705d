//! The chart on a real control plane, kubelet and containerd. A cluster is slow to start, so one
//! test takes it through every step.

mod plugin;

use nvml_standin::{Scenario, Status};
use serde_json::{Value, json};
use testkit::{Process, Scrape};

use crate::node::{CAP_PERFMON, CAP_SYS_ADMIN, DRIVER, Node, PAPI_COUNTS, capabilities};
use crate::{assert_needs_certificate, bash, query, scrape_until, sh, sh_until};

const HERE: &str = "tests/rigs/kubernetes";
const EXPORTER: &str = "--selector app.kubernetes.io/name=warpgauge";

#[test]
fn the_chart_runs_on_a_real_cluster() {
    let mut node = Node::new();
    sh(&format!("{HERE}/cluster"));
    let _report = ReportOnFailure;
    println!("{}", sh("kubelet --version; containerd --version"));
    sh("kubectl label node gpu-node nvidia.com/gpu.present=true");

    let address = install("");
    has_no_privileges(&address);
    let idle_gpu = names_pods_and_their_allocations(&mut node, &address);
    prometheus_charges_nothing_to_the_exporter(&address);
    ships_the_rules_and_dashboards();
    outlives_the_kubelet(&address, idle_gpu);
    a_pods_agent_outlives_the_exporters_pod(&node);
    stays_ready_when_the_driver_hangs(&mut node);
    options_grant_what_they_say();
    the_counters_image_counts_another_pod(&node);
    is_ready_behind_client_certificates();
    the_gpu_operator_can_evict_it();
    the_plain_manifests_install();
}

struct ReportOnFailure;

impl Drop for ReportOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = format!(
                "kubectl get events -A; kubectl logs {EXPORTER}; tail -n 20 /run/cluster/kubelet.log"
            );
            println!("{}", crate::output(&mut bash(&script)).unwrap_or_else(|why| why));
        }
    }
}

/// Installs or upgrades the release, and gives its pod's address once that is Ready.
fn install(settings: &str) -> String {
    sh(&format!(
        "helm upgrade --install --reset-values warpgauge deploy/helm/warpgauge --values {HERE}/values.yaml {settings}"
    ));
    ready_address()
}

fn ready_address() -> String {
    sh("kubectl rollout status --timeout 180s daemonset/warpgauge");
    let ready = r#".items[] | select(.metadata.deletionTimestamp == null).status | select(.containerStatuses[0].ready).podIP"#;
    sh_until(&format!("kubectl get pods {EXPORTER} -o json | jq -er '{ready}'")) + ":9400"
}

fn exporter_status() -> String {
    sh_until("cat /proc/$(pgrep --full '^/usr/bin/warpgauge --web')/status")
}

fn state(collector: &str, state: &str) -> String {
    format!(r#"warpgauge_collector_state{{collector="{collector}",state="{state}"}} 1"#)
}

fn has_no_privileges(address: &str) {
    let (kubelet, kernel_log) = (state("kubelet", "ok"), state("kernel_log", "unsupported"));
    assert_eq!(scrape_until(address, &["gpu_up 1", &kubelet, &kernel_log]).all("gpu_up").len(), 8);
    let status = exporter_status();
    assert_eq!(capabilities(&status), 0);
    assert!(status.contains("NoNewPrivs:\t1") && status.contains("Seccomp:\t2"), "{status}");
    // The command that the chart's notes give.
    assert!(sh("kubectl exec daemonset/warpgauge -- warpgauge check").contains("H100"));
}

/// Gives the GPU that the kubelet chose for the idle pod.
fn names_pods_and_their_allocations(node: &mut Node, address: &str) -> usize {
    plugin::offer((0..8).map(Scenario::uuid).collect());
    sh("kubectl create namespace research");
    for name in ["idle", "train"] {
        sh_until(&format!("sed s/NAME/{name}/ {HERE}/job.yaml | kubectl apply --filename -"));
    }
    sh("kubectl wait --namespace research --for condition=Ready --timeout 180s pods --all");

    let labels = |pod: &str| {
        let fields = r#"pod_uid="{.metadata.uid}",container_id="{.status.containerStatuses[0].containerID}""#;
        let ids = sh(&format!("kubectl get --namespace research pod/{pod} -o jsonpath='{fields}'"));
        format!(r#"namespace="research",pod="{pod}",container="main",{ids}"#)
            .replace("containerd://", "")
    };
    let (idle, train) = (labels("idle"), labels("train"));
    let held = |pod: &str| format!("gpu_workload_allocated_ratio{{{pod}}}");
    let scrape = scrape_until(address, &[&(held(&idle) + " 1"), &(held(&train) + " 1")]);
    let gpu_of = |scrape: &Scrape, pod: &str| match scrape.all(&held(pod))[..] {
        [series] => series.label("gpu").parse::<usize>().unwrap(),
        ref others => panic!("one GPU was asked for: {others:?}"),
    };
    let (idle_gpu, train_gpu) = (gpu_of(&scrape, &idle), gpu_of(&scrape, &train));
    assert_ne!(idle_gpu, train_gpu);

    node.run_on(train_gpu, &sh_until("pgrep --full ^job-train"));
    let scrape = scrape_until(
        address,
        &[
            &format!("gpu_workload_memory_bytes{{{train}}} 1073741824"),
            &format!("gpu_workload_busy_seconds_total{{{train}}} >0"),
            &format!("gpu_workload_allocated_seconds_total{{{idle}}} >0"),
            &format!("gpu_workload_observed_seconds_total{{{idle}}} >0"),
            &format!("gpu_workload_busy_seconds_total{{{idle}}} 0"),
            &format!("gpu_workload_processes{{{idle}}} 0"),
        ],
    );
    let with_process = scrape.all(r#"gpu_workload_processes{pod="train"}"#);
    assert_eq!(with_process.len(), 1, "the process and the allocation are one workload");
    let age =
        warpgauge::clock::unix_now().as_secs_f64() - scrape.value("process_start_time_seconds");
    println!(
        "the pod has {:.1} MiB resident, and has used {:.0} ms of CPU a second",
        scrape.value("process_resident_memory_bytes") / 1048576.0,
        scrape.value("process_cpu_seconds_total") / age * 1e3
    );
    idle_gpu
}

/// Gives Prometheus the monitor's settings, and the labels that the Operator puts on a pod's target.
fn prometheus_charges_nothing_to_the_exporter(address: &str) {
    let endpoint =
        sh("kubectl get podmonitor/warpgauge -o jsonpath={.spec.podMetricsEndpoints[0]}")
            .replace("sourceLabels", "source_labels")
            .replace("targetLabel", "target_label");
    let endpoint: Value = serde_json::from_str(&endpoint).unwrap();
    let labels = json!({
        "namespace": "default", "pod": "warpgauge-x", "container": "warpgauge", "endpoint": "metrics",
        "__meta_kubernetes_pod_node_name": "gpu-node",
    });
    let config = json!({"scrape_configs": [{
        "job_name": "podMonitor/default/warpgauge/0",
        "static_configs": [{"targets": [address], "labels": labels}],
        "scrape_interval": endpoint["interval"],
        "honor_labels": endpoint["honorLabels"],
        "relabel_configs": endpoint["relabelings"],
    }]});
    std::fs::write("/run/prometheus.yml", config.to_string()).unwrap();
    let _prometheus = Process::spawn(&mut bash(
        "exec prometheus --config.file /run/prometheus.yml --storage.tsdb.path /run/prometheus 2>/dev/null",
    ));
    assert_eq!(
        query("count by (job, instance, node, namespace, pod, container) (gpu_up)"),
        [json!({"job": "warpgauge", "instance": "gpu-node", "node": "gpu-node"})]
    );
    assert_eq!(
        query(r#"count by (namespace, pod) (gpu_workload_memory_bytes{pod!=""} > 0)"#),
        [json!({"namespace": "research", "pod": "train"})]
    );
}

fn ships_the_rules_and_dashboards() {
    let count = r"| awk '/rules found/ { sum += $2 } END { print sum }'";
    let installed = sh(&format!(
        "kubectl get prometheusrule/warpgauge -o jsonpath={{.spec}} >/run/rules.yml; promtool check rules /run/rules.yml {count}"
    ));
    assert_eq!(
        installed,
        sh(&format!("promtool check rules deploy/helm/warpgauge/rules/* {count}"))
    );
    assert_eq!(
        sh(
            "kubectl get configmaps --selector grafana_dashboard=1 -o json | jq -j '.items[].data[]'"
        ),
        sh("cat deploy/helm/warpgauge/dashboards/*.json")
    );
}

fn outlives_the_kubelet(address: &str, idle_gpu: usize) {
    sh("kill $(cat /run/cluster/kubelet.pid)");
    let named = r#"gpu_workload_memory_bytes{pod="train"} 1073741824"#;
    let unreachable = r#"warpgauge_collector_state{collector="kubelet",reason="unreachable"} 1"#;
    scrape_until(address, &["gpu_up 1", named, unreachable, "gpu_workload_allocated_ratio absent"]);

    sh(&format!("{HERE}/cluster kubelet"));
    let held = format!(r#"gpu_workload_allocated_ratio{{gpu="{idle_gpu}",pod="idle"}}"#);
    scrape_until(address, &[&state("kubelet", "ok"), &format!("{held} 1")]);
    sh("kubectl delete --namespace research --timeout 180s pod/idle");
    scrape_until(address, &[&format!("{held} absent"), named]);
}

fn a_pods_agent_outlives_the_exporters_pod(node: &Node) {
    // The node's own /opt is not the rig's to write to.
    sh("mount -t tmpfs -o mode=755 tmpfs /opt");
    let address = install("--set agents.enabled=true");
    let host = node.agent_host();
    let rig = json!({"metadata": {"namespace": "research"}, "spec": {
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsUser": 1000},
        "tolerations": [{"operator": "Exists"}],
        "containers": [{
            "name": "main", "image": "localhost/pause:latest", "imagePullPolicy": "Never",
            "command": ["/host"], "resources": null,
            "volumeMounts": [{"name": "host", "mountPath": "/host"}],
        }],
        "volumes": [{"name": "host", "hostPath": {"path": host}}],
    }});
    sh(&format!(
        "kubectl patch --local --filename deploy/kubernetes/job-with-agent.yaml --patch '{rig}' -o json |
         kubectl apply --filename -
         kubectl wait --namespace research --for condition=Ready --timeout 180s pod/job-with-agent"
    ));
    let connected = r#"gpu_agent_processes{pod="job-with-agent",mode="sampled"} 1"#;
    scrape_until(&address, &[connected]);
    sh("kubectl rollout restart daemonset/warpgauge");
    scrape_until(&ready_address(), &[connected]);

    let exec = "kubectl exec --namespace research job-with-agent -- bash -c";
    assert_eq!(sh(&format!("{exec} 'echo /run/warpgauge/*'")), "/run/warpgauge/agents");
    assert_eq!(sh(&format!("{exec} 'grep -c \"warpgauge[a-z/]* ro,\" /proc/self/mountinfo'")), "2");
    sh("kubectl delete --namespace research --wait=false pod/job-with-agent");
}

fn stays_ready_when_the_driver_hangs(node: &mut Node) {
    node.change(|scenario| scenario.fail("*", Status::Hang));
    let address = ready_address();
    scrape_until(&address, &["gpu_up 0"]);
    for probe in ["livenessProbe", "readinessProbe"] {
        let field = format!(".spec.template.spec.containers[0].{probe}.httpGet.path");
        let path = sh(&format!("kubectl get daemonset/warpgauge -o jsonpath={{{field}}}"));
        assert_eq!(testkit::http::get(&address, &path).unwrap().status, 200);
    }
    // A new pod hangs in its very first call, and the kubelet still finds it Ready.
    sh("kubectl rollout restart daemonset/warpgauge");
    scrape_until(
        &ready_address(),
        &["gpu_driver_up 0", r#"gpu_driver_down_info{reason="hung"} 1"#],
    );
    node.change(|scenario| scenario.errors.clear());
}

fn options_grant_what_they_say() {
    let address = install("--set mig.enabled=true,monitor.kind=ServiceMonitor");
    scrape_until(&address, &["gpu_up 1"]);
    assert_eq!(capabilities(&exporter_status()), CAP_SYS_ADMIN);
    let port = sh("kubectl get servicemonitor/warpgauge -o jsonpath={.spec.endpoints[0].port}");
    let slices =
        "kubectl get endpointslices --selector kubernetes.io/service-name=warpgauge -o json";
    let found = r#".items[] | "\(.ports[0].name) \(.endpoints[0].addresses[0]):\(.ports[0].port)""#;
    sh_until(&format!("{slices} | jq -r '{found}' | grep -x '{port} {address}'"));

    let address = install(&format!(
        "--set runtimeClassName=,driverLibraryDir={DRIVER},kernelLog.enabled=true \
         --set extraEnv[0].name=NVML_STANDIN_SCENARIO,extraEnv[0].value=/driver/scenario.toml"
    ));
    scrape_until(&address, &["gpu_up 1", &state("kernel_log", "ok")]);
}

fn the_counters_image_counts_another_pod(node: &Node) {
    let address = install(&format!(
        "--set image.tag=counters,papi.enabled=true,cupti.enabled=true \
         --set-json 'extraEnv=[{}]'",
        json!({"name": "LD_PRELOAD", "value": node.pmu_shim()})
    ));
    // CUPTI has loaded, and there is no CUDA driver here for it to go on with.
    let cupti = r#"warpgauge_collector_state{collector="cupti",reason="no_cuda"} 1"#;
    scrape_until(&address, &[PAPI_COUNTS, cupti]);
    assert_eq!(capabilities(&exporter_status()), CAP_PERFMON);
}

fn is_ready_behind_client_certificates() {
    sh(&format!(
        "{HERE}/../web-config /run/tls; kubectl create secret generic web --from-file /run/tls"
    ));
    assert_needs_certificate(&install("--set webConfigSecret=web"), "/run/tls");
}

fn the_gpu_operator_can_evict_it() {
    let label = "kubectl label --overwrite node gpu-node nvidia.com/gpu.deploy.client";
    sh(&format!("{label}=true"));
    install("--set gpuOperator.pauseLabel=true");
    sh(&format!("{label}=paused-for-driver-upgrade"));
    sh_until(&format!(r#"[ -z "$(kubectl get pods {EXPORTER} -o name)" ]"#));
    sh("helm uninstall warpgauge");
}

fn the_plain_manifests_install() {
    let version = warpgauge::VERSION;
    sh(&format!(
        "ctr --namespace k8s.io images tag localhost/warpgauge:{{latest,{version}}}
        kubectl apply --kustomize deploy/kubernetes; kubectl config set-context --current --namespace warpgauge"
    ));
    // The node's default runtime is not NVIDIA's, and the pod says what is missing.
    scrape_until(&ready_address(), &["gpu_driver_up 0", &state("kubelet", "ok")]);
}

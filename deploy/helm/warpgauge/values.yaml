image:
  # Required: where you pushed the image.
  repository: ""
  # The default is the chart's appVersion, followed by -counters if cupti or papi is on.
  tag: ""
  # Outranks the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

port: 9400
# More flags, such as --collector.processes.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Set this to nvidia unless the NVIDIA runtime is the nodes' default. That runtime shows the pod
# every GPU, though the pod claims none.
runtimeClassName: ""

# For nodes without that runtime: the folder on the node that holds libnvidia-ml.so.1, and no other
# system library. On GKE it is /home/kubernetes/bin/nvidia/lib64. Makes the pod privileged.
driverLibraryDir: ""

kubelet:
  podResourcesDir: /var/lib/kubelet/pod-resources
  # Only links are there. The logs that they point to are not mounted.
  containerLogDir: /var/log/containers

# Read GPUs that are in MIG mode. Adds SYS_ADMIN, without which the NVIDIA runtime refuses.
mig:
  enabled: false

# Read Xids from /dev/kmsg too, which has those of a lost GPU. Makes the pod privileged, since
# Kubernetes has no narrower way to grant one device.
kernelLog:
  enabled: false

# Sample the GPUs' hardware counters. Nsight Compute cannot profile on a node meanwhile.
cupti:
  enabled: false
  # SYS_ADMIN for drivers before 565.
  capability: PERFMON
  # In place of `resources`: each GPU's sampling costs memory.
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}

# Count the CPU events of GPU workloads. Adds PERFMON.
papi:
  enabled: false

# Put the agent and its socket on each node, for jobs to mount read-only. See "The agent in jobs" in
# docs/install.md.
agents:
  enabled: false
  # Must allow execution, which /run often does not. Whoever can write here runs code in every job.
  # On GKE, use /home/kubernetes/bin/warpgauge.
  libraryDir: /opt/warpgauge
  socketDir: /run/warpgauge/agents

# A Secret with the key web.yml, for TLS and passwords. Its keys appear in /etc/warpgauge.
webConfigSecret: ""

gpuOperator:
  # Run only where nvidia.com/gpu.deploy.client is "true". The GPU Operator (26.7 or later) changes
  # that label to evict the pod for a driver upgrade. Without the label, the pod never starts.
  pauseLabel: false

# See "Deployment" in docs/performance.md. There is no CPU limit: a thread that is throttled inside
# the driver may hold a lock that jobs need.
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}

# The pod runs on a node that has any one of these labels, with any value. Empty means every node.
gpuNodeLabels:
  - nvidia.com/gpu.present
  - feature.node.kubernetes.io/pci-10de.present
  - feature.node.kubernetes.io/pci-0302_10de.present
  - cloud.google.com/gke-accelerator
  - k8s.amazonaws.com/accelerator
  - kubernetes.azure.com/accelerator
nodeSelector: {}
# Every taint: a node that is tainted for a fault is the one to watch.
tolerations:
  - operator: Exists
priorityClassName: ""
# More than one, so that a pod stuck in a hung driver does not stall a large rollout.
maxUnavailable: 10%
podLabels: {}
podAnnotations: {}
# Merged over the container's own, as for seLinuxOptions.
securityContext: {}

# For the Prometheus Operator.
monitor:
  enabled: false
  # Or ServiceMonitor.
  kind: PodMonitor
  # What your Prometheus selects monitors by, such as `release: kube-prometheus-stack`.
  labels: {}
  interval: 15s
  # More fields of the endpoint, such as scheme, tlsConfig, basicAuth and metricRelabelings.
  # Any relabelings come after the chart's own.
  endpoint: {}

prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for each dashboard, for Grafana's sidecar.
dashboards:
  enabled: false
  # The default is the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Lets nothing out, and lets in only `from`, on the one port.
networkPolicy:
  enabled: false
  # NetworkPolicy peers. Empty means anyone.
  from: []

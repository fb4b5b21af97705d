# docs/runbook.md has an entry for each alert. They need the recording rules.
# critical is a page, warning a ticket, and info a note, mostly for a workload's owner.
groups:
  - name: warpgauge.hardware
    rules:
      - alert: GpuNeedsAction
        expr: count by (instance) (group by (instance, gpu, uuid, pci_bus_id) (gpu:action_required:info))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} GPU(s) to take out of service"
          description: |-
            {{ range printf "gpu:action_required:info{instance=%q}" $labels.instance | query | sortByLabel "pci_bus_id" -}}
            {{ .Labels.action }} ({{ .Labels.reason }})
            {{- with .Labels.gpu }}, GPU {{ . }}{{ end }}{{ with .Labels.pci_bus_id }}, PCI {{ . }}{{ end }}
            {{- with .Labels.uuid }}, {{ . }}{{ end }}{{ with .Labels.serial }}, serial {{ . }}{{ end }}
            {{ end -}}
            Workloads there in the last hour:
            {{- range printf "group by (workload) (max_over_time(gpu_workload_processes{instance=%q}[1h]) > 0 and on (instance, uuid) gpu:action_required:info)" $labels.instance | query | sortByLabel "workload" }} {{ .Labels.workload }}{{ else }} none known{{ end }}

      # A GPU that is gone from the bus after a reboot leaves no series to say so.
      - alert: GpuCountDropped
        expr: max_over_time(instance:gpus:count[1d]) - instance:gpus:count > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} GPU(s) fewer than it had in the last day"

      # A node without GPUs has no gpu_up, and needs no driver.
      - alert: GpuDriverDown
        expr: |
          group by (instance, reason) (gpu_driver_down_info)
            and on (instance) gpu_up
            unless on (instance) gpu_action_required
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The NVIDIA driver on {{ $labels.instance }} cannot be used: {{ $labels.reason }}"

      - alert: GpuHardwareSlowdown
        expr: max by (instance) (gpu_reason:throttled:rate5m{reason=~"hw_.*"}) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Hardware protection slows a GPU on {{ $labels.instance }} {{ $value | humanizePercentage }} of the time"

      - alert: GpuThermalThrottling
        expr: gpu_reason:throttled:rate5m{reason="sw_thermal"} > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Heat slows GPU {{ $labels.gpu }} on {{ $labels.instance }} {{ $value | humanizePercentage }} of the time"

      # By time and not by increase, so that the first error of a code alerts.
      - alert: GpuXidWarning
        expr: time() - max by (instance, gpu, uuid, pci_bus_id, xid) (gpu_xid_last_timestamp_seconds{class="warning"}) < 3600
        labels: {severity: warning}
        annotations:
          summary: "Xid {{ $labels.xid }} on {{ $labels.instance }}, PCI {{ $labels.pci_bus_id }}"

      # An idle GPU narrows and slows its link by design.
      - alert: GpuPcieLinkDegraded
        expr: |
          group by (instance, gpu, uuid) (
            gpu_pcie_link_width_lanes < gpu_pcie_link_max_width_lanes
            or gpu_pcie_link_generation < gpu_pcie_link_max_generation
          ) and gpu:busy:ratio_rate5m > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} works on a narrow or slow PCIe link"

      - alert: GpuLinkErrors
        expr: gpu_link:errors:rate5m > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has {{ $value | humanize }} {{ $labels.bus }} errors a second"

      - alert: GpuCorrectedMemoryErrors
        expr: gpu:ecc_corrected:rate5m > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} keeps correcting memory errors"

      - alert: GpuMemoryRepairPending
        expr: group by (instance, gpu, uuid) (gpu_row_remap_pending == 1 or gpu_page_retirement_pending == 1)
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} will repair its memory at the next reset"

  - name: warpgauge.workloads
    rules:
      # A service or user of one name on many nodes is not one job.
      - alert: GpuStraggler
        expr: workload_gpu:sm_clock:ratio_to_median{kind=~"pod|slurm_job|container"} < 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} runs at {{ $value | humanizePercentage }} of the median clock in {{ $labels.workload }}"

      - alert: GpuWorkloadLooksHung
        expr: count by (kind, workload, namespace, user) (workload_gpu:looks_hung:info)
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload }} keeps {{ $value }} GPU(s) busy with no sign of progress"

      # These two need an agent that traces.
      - alert: GpuRankHoldsUpPeers
        expr: workload_gpu:nccl:below_median{kind=~"pod|slurm_job|container"} > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The other ranks of {{ $labels.workload }} wait {{ $value | humanizePercentage }} of the time for GPU {{ $labels.gpu }} on {{ $labels.instance }}"

      - alert: GpuWorkloadHung
        expr: count by (kind, workload, namespace, user) (workload_gpu:kernel_stuck:info)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload }} keeps {{ $value }} GPU(s) busy, and none of its kernels ends"

      # Without an allocation it must hold a GiB, which leaves out display servers and agents.
      - alert: GpuHeldIdle
        expr: |
          workload:gpus_idle:rate5m / workload:gpus_held:rate5m > 0.95
            and on (kind, workload) (gpu_workload_allocated_ratio or gpu_workload_memory_bytes > 2^30)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload }} has used under 5% of its GPU time for an hour"

      # A lone framework takes all the memory on purpose.
      - alert: GpuSharedMemoryNearlyFull
        expr: |
          max by (instance, gpu, uuid, gpu_instance) (
            gpu_memory_free_bytes / gpu_memory_total_bytes
            or gpu_mig_memory_free_bytes / gpu_mig_memory_total_bytes
          ) < 0.05
          and
          count by (instance, gpu, uuid, gpu_instance) (
            gpu_workload_memory_bytes{kind!="unattributed"} > 2^28
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shared GPU {{ $labels.gpu }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} of its memory free"

  - name: warpgauge.monitoring
    rules:
      - alert: WarpgaugeDown
        expr: |
          group by (job, instance) (
            up{job=~".*warpgauge.*"} == 0
            or up == 0 and on (job, instance) last_over_time(warpgauge_build_info[1d])
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "warpgauge on {{ $labels.instance }} cannot be scraped"

      - alert: GpuNotMonitored
        expr: |
          group by (instance, gpu, uuid, pci_bus_id, reason) (gpu_down_info)
            unless on (instance, gpu, pci_bus_id) gpu_action_required
            unless on (instance) gpu_driver_down_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "warpgauge on {{ $labels.instance }} cannot read the GPU at {{ $labels.pci_bus_id }}: {{ $labels.reason }}"

      - alert: GpuXidsNotWatched
        expr: |
          count by (instance) (
            max by (instance, gpu, pci_bus_id) (gpu_xid_watch_live) == 0
              and on (instance, gpu, pci_bus_id) gpu_up == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Xid errors of {{ $value }} GPU(s) on {{ $labels.instance }} would go unseen"

      - alert: WarpgaugeCollectorFailing
        expr: |
          group by (instance, collector, reason) (
            warpgauge_collector_state{state=~"failed|degraded", collector!="driver"}
              unless on (instance, uuid) gpu_down_info{uuid!=""}
              unless on (instance) gpu_driver_down_info
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.collector }} collector on {{ $labels.instance }} misses readings: {{ $labels.reason }}"

      - alert: WarpgaugePausedLong
        expr: group by (instance) (warpgauge_paused == 1)
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "warpgauge on {{ $labels.instance }} has been paused for two hours"

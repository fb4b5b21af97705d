# promtool test rules tests/rules/alerts.yml
# A case without exp_alerts must be silent. Most tests also hold a look-alike that must never fire.
rule_files:
  - ../../deploy/helm/warpgauge/rules/recording.yml
  - ../../deploy/helm/warpgauge/rules/alerts.yml
group_eval_order:
  [warpgauge.recording, warpgauge.ranking, warpgauge.hardware, warpgauge.workloads, warpgauge.monitoring]
tests:
  - name: one page for a node names each card and its workloads, and clears after repair
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", gpu="0", uuid="U", serial="S"}', values: 1x30}
      - {series: 'gpu_action_required{instance="a", gpu="0", uuid="U", pci_bus_id="18", action="reset", reason="xid_48"}', values: _x5 1x10 stale}
      - {series: 'gpu_action_required{instance="a", pci_bus_id="2A", action="reboot", reason="missing"}', values: _x5 1x10 stale}
      - {series: 'gpu_down_info{instance="a", pci_bus_id="2A", reason="missing"}', values: _x5 1x10 stale}
      - {series: 'gpu_workload_processes{instance="a", gpu="0", uuid="U", workload="ml/train"}', values: 1x4 stale}
      - {series: 'gpu_workload_processes{instance="a", gpu="1", uuid="V", workload="ml/elsewhere"}', values: 1x30}
    alert_rule_test:
      - {alertname: GpuNeedsAction, eval_time: 6m}
      - alertname: GpuNeedsAction
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: a has 2 GPU(s) to take out of service
              description: |-
                reset (xid_48), GPU 0, PCI 18, U, serial S
                reboot (missing), PCI 2A
                Workloads there in the last hour: ml/train
      - {alertname: GpuNeedsAction, eval_time: 17m}
      - {alertname: GpuNotMonitored, eval_time: 15m}

  - name: a GPU vanishes, and another node pauses
    interval: 1m
    input_series:
      - {series: 'gpu_up{instance="a", gpu="0", uuid="U"}', values: 1x30}
      - {series: 'gpu_up{instance="a", gpu="1", uuid="V"}', values: 1x9 stale}
      - {series: 'gpu_up{instance="b"}', values: 1x9 stale}
      - {series: 'warpgauge_paused{instance="b"}', values: 0x9 1x130}
    alert_rule_test:
      - {alertname: GpuCountDropped, eval_time: 14m}
      - alertname: GpuCountDropped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a has 1 GPU(s) fewer than it had in the last day"}
      - {alertname: WarpgaugePausedLong, eval_time: 2h}
      - alertname: WarpgaugePausedLong
        eval_time: 2h10m
        exp_alerts:
          - exp_labels: {instance: b, severity: warning}
            exp_annotations: {summary: "warpgauge on b has been paused for two hours"}

  - name: a node without GPUs needs no driver
    interval: 1m
    input_series:
      - {series: 'gpu_driver_down_info{instance="a", reason="version_mismatch"}', values: 1x20}
      - {series: 'gpu_up{instance="a", pci_bus_id="18"}', values: 0x20}
      - {series: 'gpu_down_info{instance="a", pci_bus_id="18", reason="version_mismatch"}', values: 1x20}
      - {series: 'gpu_driver_down_info{instance="cpu", reason="library_missing"}', values: 1x20}
    alert_rule_test:
      - {alertname: GpuDriverDown, eval_time: 4m}
      - alertname: GpuDriverDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, reason: version_mismatch, severity: critical}
            exp_annotations: {summary: "The NVIDIA driver on a cannot be used: version_mismatch"}
      - {alertname: GpuNotMonitored, eval_time: 20m}

  - name: the power cap is no fault
    interval: 1m
    input_series:
      - {series: 'gpu_throttle_seconds_total{instance="a", gpu="0", uuid="U", reason="hw_power_brake"}', values: 0+30x30}
      - {series: 'gpu_throttle_seconds_total{instance="a", gpu="0", uuid="U", reason="sw_thermal"}', values: 0+15x30}
      - {series: 'gpu_throttle_seconds_total{instance="b", reason="power_cap"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: GpuHardwareSlowdown, eval_time: 9m}
      - alertname: GpuHardwareSlowdown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "Hardware protection slows a GPU on a 50% of the time"}
      - {alertname: GpuThermalThrottling, eval_time: 14m}
      - alertname: GpuThermalThrottling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", uuid: U, reason: sw_thermal, severity: warning}
            exp_annotations: {summary: "Heat slows GPU 0 on a 25% of the time"}

  - name: the first Xid alerts, and an application's does not
    interval: 1m
    input_series:
      - {series: 'gpu_xid_last_timestamp_seconds{instance="a", gpu="0", uuid="U", pci_bus_id="18", xid="92", class="warning"}', values: _x5 300x70}
      - {series: 'gpu_xid_last_timestamp_seconds{instance="a", gpu="0", uuid="U", pci_bus_id="18", xid="31", class="application"}', values: _x5 300x70}
    alert_rule_test:
      - alertname: GpuXidWarning
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", uuid: U, pci_bus_id: "18", xid: "92", severity: warning}
            exp_annotations: {summary: "Xid 92 on a, PCI 18"}
      - {alertname: GpuXidWarning, eval_time: 66m}

  - name: an idle GPU may slow its link
    interval: 1m
    input_series:
      - {series: 'gpu_busy_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+60x30}
      - {series: 'gpu_busy_observed_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+60x30}
      - {series: 'gpu_busy_seconds_total{instance="a", gpu="1", uuid="V"}', values: 0x30}
      - {series: 'gpu_busy_observed_seconds_total{instance="a", gpu="1", uuid="V"}', values: 0+60x30}
      - {series: 'gpu_pcie_link_width_lanes{instance="a", gpu="0", uuid="U"}', values: 8x30}
      - {series: 'gpu_pcie_link_max_width_lanes{instance="a", gpu="0", uuid="U"}', values: 16x30}
      - {series: 'gpu_pcie_link_generation{instance="a", gpu="1", uuid="V"}', values: 1x30}
      - {series: 'gpu_pcie_link_max_generation{instance="a", gpu="1", uuid="V"}', values: 5x30}
    alert_rule_test:
      - {alertname: GpuPcieLinkDegraded, eval_time: 14m}
      - alertname: GpuPcieLinkDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", uuid: U, severity: warning}
            exp_annotations: {summary: "GPU 0 on a works on a narrow or slow PCIe link"}

  - name: errors that go on, against one burst
    interval: 1m
    input_series:
      - {series: 'gpu_pcie_replays_total{instance="a", gpu="0", uuid="U"}', values: 0+120x40}
      - {series: 'gpu_pcie_replays_total{instance="a", gpu="1", uuid="V"}', values: 0x17 9000x22}
      - {series: 'gpu_ecc_volatile_errors_total{instance="a", gpu="0", uuid="U", error="correctable"}', values: 0+60x40}
      - {series: 'gpu_ecc_volatile_errors_total{instance="a", gpu="1", uuid="V", error="correctable"}', values: 0x37 9000x2}
      - {series: 'gpu_row_remap_pending{instance="a", gpu="0", uuid="U"}', values: 1x40}
      - {series: 'gpu_row_remap_pending{instance="a", gpu="1", uuid="V"}', values: 0x40}
    alert_rule_test:
      - {alertname: GpuLinkErrors, eval_time: 14m}
      - alertname: GpuLinkErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", uuid: U, bus: pcie, severity: warning}
            exp_annotations: {summary: "GPU 0 on a has 2 pcie errors a second"}
      - {alertname: GpuCorrectedMemoryErrors, eval_time: 29m}
      - alertname: GpuCorrectedMemoryErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", uuid: U, severity: warning}
            exp_annotations: {summary: "GPU 0 on a keeps correcting memory errors"}
      - {alertname: GpuMemoryRepairPending, eval_time: 14m}
      - alertname: GpuMemoryRepairPending
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", uuid: U, severity: info}
            exp_annotations: {summary: "GPU 0 on a will repair its memory at the next reset"}

  - name: one GPU of three is slow
    interval: 1m
    input_series:
      - {series: 'gpu_busy_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+60x30}
      - {series: 'gpu_busy_observed_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+60x30}
      - {series: 'gpu_info{instance="a", gpu="0", uuid="U", model="H100"}', values: 1x30}
      - {series: 'gpu_workload_processes{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="7"}', values: 1x30}
      - {series: 'gpu_clock_hertz{instance="a", gpu="0", uuid="U", clock="sm"}', values: 1600x30}
      - {series: 'gpu_busy_seconds_total{instance="a", gpu="1", uuid="V"}', values: 0+60x30}
      - {series: 'gpu_busy_observed_seconds_total{instance="a", gpu="1", uuid="V"}', values: 0+60x30}
      - {series: 'gpu_info{instance="a", gpu="1", uuid="V", model="H100"}', values: 1x30}
      - {series: 'gpu_workload_processes{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="7"}', values: 1x30}
      - {series: 'gpu_clock_hertz{instance="a", gpu="1", uuid="V", clock="sm"}', values: 2000x30}
      - {series: 'gpu_busy_seconds_total{instance="a", gpu="2", uuid="W"}', values: 0+60x30}
      - {series: 'gpu_busy_observed_seconds_total{instance="a", gpu="2", uuid="W"}', values: 0+60x30}
      - {series: 'gpu_info{instance="a", gpu="2", uuid="W", model="H100"}', values: 1x30}
      - {series: 'gpu_workload_processes{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="7"}', values: 1x30}
      - {series: 'gpu_clock_hertz{instance="a", gpu="2", uuid="W", clock="sm"}', values: 2010x30}
    alert_rule_test:
      - {alertname: GpuStraggler, eval_time: 14m}
      - alertname: GpuStraggler
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", uuid: U, kind: slurm_job, workload: "7", model: H100, severity: warning}
            exp_annotations: {summary: "GPU 0 on a runs at 80% of the median clock in 7"}

  - name: a frugal job that uses its tensor cores is not hung
    interval: 1m
    input_series:
      - {series: 'gpu_busy_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+60x30}
      - {series: 'gpu_busy_observed_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+60x30}
      - {series: 'gpu_workload_processes{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="7"}', values: 1x30}
      - {series: 'gpu_memory_utilization_ratio{instance="a", gpu="0", uuid="U"}', values: 0x30}
      - {series: 'gpu_power_watts{instance="a", gpu="0", uuid="U"}', values: 120x30}
      - {series: 'gpu_power_limit_watts{instance="a", gpu="0", uuid="U"}', values: 700x30}
      - {series: 'gpu_busy_seconds_total{instance="a", gpu="1", uuid="V"}', values: 0+60x30}
      - {series: 'gpu_busy_observed_seconds_total{instance="a", gpu="1", uuid="V"}', values: 0+60x30}
      - {series: 'gpu_workload_processes{instance="a", gpu="1", uuid="V", workload="frugal"}', values: 1x30}
      - {series: 'gpu_memory_utilization_ratio{instance="a", gpu="1", uuid="V"}', values: 0x30}
      - {series: 'gpu_power_watts{instance="a", gpu="1", uuid="V"}', values: 120x30}
      - {series: 'gpu_power_limit_watts{instance="a", gpu="1", uuid="V"}', values: 700x30}
      - {series: 'gpu_tensor_active_seconds_total{instance="a", gpu="1", uuid="V"}', values: 0+6x30}
      - {series: 'gpu_activity_observed_seconds_total{instance="a", gpu="1", uuid="V"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: GpuWorkloadLooksHung, eval_time: 9m}
      - alertname: GpuWorkloadLooksHung
        eval_time: 20m
        exp_alerts:
          - exp_labels: {kind: slurm_job, workload: "7", severity: info}
            exp_annotations: {summary: "7 keeps 1 GPU(s) busy with no sign of progress"}

  - name: an allocation with no process is idle; a display server and a job at 10% are not
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", gpu="0", uuid="U"}', values: 1x70}
      - {series: 'gpu_workload_allocated_ratio{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="7"}', values: 1x70}
      - {series: 'gpu_workload_allocated_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="7"}', values: 0+60x70}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="7"}', values: 0x70}
      - {series: 'gpu_info{instance="a", gpu="1", uuid="V"}', values: 1x70}
      - {series: 'gpu_workload_memory_bytes{instance="a", gpu="1", uuid="V", kind="unit", workload="gdm.service"}', values: 4000000x70}
      - {series: 'gpu_workload_observed_seconds_total{instance="a", gpu="1", uuid="V", kind="unit", workload="gdm.service"}', values: 0+60x70}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", gpu="1", uuid="V", kind="unit", workload="gdm.service"}', values: 0x70}
      - {series: 'gpu_info{instance="a", gpu="2", uuid="W"}', values: 1x70}
      - {series: 'gpu_workload_allocated_ratio{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="8"}', values: 1x70}
      - {series: 'gpu_workload_allocated_seconds_total{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="8"}', values: 0+60x70}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="8"}', values: 0+6x70}
    alert_rule_test:
      - {alertname: GpuHeldIdle, eval_time: 59m}
      - alertname: GpuHeldIdle
        eval_time: 70m
        exp_alerts:
          - exp_labels: {kind: slurm_job, workload: "7", severity: info}
            exp_annotations: {summary: "7 has used under 5% of its GPU time for an hour"}

  - name: a full GPU matters only when it is shared
    interval: 1m
    input_series:
      - {series: 'gpu_memory_free_bytes{instance="a", gpu="0", uuid="U"}', values: 1e9x10}
      - {series: 'gpu_memory_total_bytes{instance="a", gpu="0", uuid="U"}', values: 1e11x10}
      - {series: 'gpu_workload_memory_bytes{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="7"}', values: 9e10x10}
      - {series: 'gpu_workload_memory_bytes{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="8"}', values: 9e9x10}
      - {series: 'gpu_memory_free_bytes{instance="a", gpu="1", uuid="V"}', values: 1e9x10}
      - {series: 'gpu_memory_total_bytes{instance="a", gpu="1", uuid="V"}', values: 1e11x10}
      - {series: 'gpu_workload_memory_bytes{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="7"}', values: 9e10x10}
      - {series: 'gpu_workload_memory_bytes{instance="a", gpu="1", uuid="V", kind="unattributed"}', values: 9e9x10}
    alert_rule_test:
      - {alertname: GpuSharedMemoryNearlyFull, eval_time: 9m}
      - alertname: GpuSharedMemoryNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", uuid: U, severity: warning}
            exp_annotations: {summary: "Shared GPU 0 on a has 1% of its memory free"}

  - name: an exporter is known by its job's name, or by having answered
    interval: 1m
    input_series:
      - {series: 'up{job="warpgauge", instance="a"}', values: 0x10}
      - {series: 'up{job="pods", instance="b"}', values: 1 0x9}
      - {series: 'warpgauge_build_info{job="pods", instance="b"}', values: 1 stale}
      - {series: 'up{job="pods", instance="database"}', values: 0x10}
    alert_rule_test:
      - {alertname: WarpgaugeDown, eval_time: 1m}
      - alertname: WarpgaugeDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: warpgauge, instance: a, severity: critical}
            exp_annotations: {summary: "warpgauge on a cannot be scraped"}
          - exp_labels: {job: pods, instance: b, severity: critical}
            exp_annotations: {summary: "warpgauge on b cannot be scraped"}

  - name: a GPU that was not granted is a ticket and no page
    interval: 1m
    input_series:
      - {series: 'gpu_down_info{instance="a", pci_bus_id="18", reason="no_permission"}', values: 1x10}
    alert_rule_test:
      - {alertname: GpuNotMonitored, eval_time: 9m}
      - alertname: GpuNotMonitored
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, pci_bus_id: "18", reason: no_permission, severity: warning}
            exp_annotations: {summary: "warpgauge on a cannot read the GPU at 18: no_permission"}
      - {alertname: GpuNeedsAction, eval_time: 10m}

  - name: one source of Xids is enough
    interval: 1m
    input_series:
      - {series: 'gpu_up{instance="a", pci_bus_id="18"}', values: 1x10}
      - {series: 'gpu_xid_watch_live{instance="a", pci_bus_id="18", source="events"}', values: 0x10}
      - {series: 'gpu_xid_watch_live{instance="a", pci_bus_id="18", source="kernel_log"}', values: 0x10}
      - {series: 'gpu_up{instance="b", pci_bus_id="18"}', values: 1x10}
      - {series: 'gpu_xid_watch_live{instance="b", pci_bus_id="18", source="events"}', values: 1x10}
      - {series: 'gpu_xid_watch_live{instance="b", pci_bus_id="18", source="kernel_log"}', values: 0x10}
    alert_rule_test:
      - {alertname: GpuXidsNotWatched, eval_time: 9m}
      - alertname: GpuXidsNotWatched
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "Xid errors of 1 GPU(s) on a would go unseen"}

  - name: neither an unsupported collector nor that of a lost GPU is failing
    interval: 1m
    input_series:
      - {series: 'warpgauge_collector_state{instance="a", collector="kubelet", state="failed", reason="unreachable"}', values: 1x15}
      - {series: 'warpgauge_collector_state{instance="a", gpu="0", uuid="U", collector="mig", state="unsupported"}', values: 1x15}
      - {series: 'warpgauge_collector_state{instance="a", gpu="1", uuid="V", collector="power", state="failed"}', values: 1x15}
      - {series: 'gpu_down_info{instance="a", gpu="1", uuid="V"}', values: 1x15}
    alert_rule_test:
      - {alertname: WarpgaugeCollectorFailing, eval_time: 14m}
      - alertname: WarpgaugeCollectorFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, collector: kubelet, reason: unreachable, severity: warning}
            exp_annotations: {summary: "The kubelet collector on a misses readings: unreachable"}

  - name: the rank that waits least is the straggler, unless it takes no part in collectives
    interval: 1m
    input_series:
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="7"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="7"}', values: 0+6x40}
      - {series: 'gpu_kernel_nccl_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="7"}', values: 0+3x40}
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="7"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="7"}', values: 0+6x40}
      - {series: 'gpu_kernel_nccl_seconds_total{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="7"}', values: 0+3x40}
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="7"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="7"}', values: 0+6x40}
      - {series: 'gpu_kernel_nccl_seconds_total{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="7"}', values: 0+3x10 30.6+0.6x29}
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="3", uuid="X", kind="slurm_job", workload="7"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="3", uuid="X", kind="slurm_job", workload="7"}', values: 0+6x40}
      - {series: 'gpu_kernel_nccl_seconds_total{instance="a", gpu="3", uuid="X", kind="slurm_job", workload="7"}', values: 0x40}
    alert_rule_test:
      - {alertname: GpuRankHoldsUpPeers, eval_time: 25m}
      - alertname: GpuRankHoldsUpPeers
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "2", uuid: W, kind: slurm_job, workload: "7", severity: warning}
            exp_annotations: {summary: "The other ranks of 7 wait 40% of the time for GPU 2 on a"}

  - name: a job whose kernels stop ending is hung, unlike one that rests, is not traced or has one lasting kernel
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", uuid="U"}', values: 1x40}
      - {series: 'gpu_info{instance="a", uuid="V"}', values: 1x40}
      - {series: 'gpu_info{instance="a", uuid="W"}', values: 1x40}
      - {series: 'gpu_info{instance="a", uuid="X"}', values: 1x40}
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="hung"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="hung"}', values: 0+6x40}
      - {series: 'gpu_launch_duration_seconds_count{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="hung"}', values: 0+600x10 6000x29}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="hung"}', values: 0+60x40}
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="rests"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="rests"}', values: 0+6x40}
      - {series: 'gpu_launch_duration_seconds_count{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="rests"}', values: 0+600x10 6000x29}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="rests"}', values: 0+60x10 600x29}
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="untraced"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="untraced"}', values: 0+6x10 60x29}
      - {series: 'gpu_launch_duration_seconds_count{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="untraced"}', values: 0+600x10 6000x29}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", gpu="2", uuid="W", kind="slurm_job", workload="untraced"}', values: 0+60x40}
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="3", uuid="X", kind="slurm_job", workload="persistent"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="3", uuid="X", kind="slurm_job", workload="persistent"}', values: 0+6x40}
      - {series: 'gpu_launch_duration_seconds_count{instance="a", gpu="3", uuid="X", kind="slurm_job", workload="persistent"}', values: 0x40}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", gpu="3", uuid="X", kind="slurm_job", workload="persistent"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: GpuWorkloadHung, eval_time: 23m}
      - alertname: GpuWorkloadHung
        eval_time: 25m
        exp_alerts:
          - exp_labels: {kind: slurm_job, workload: hung, severity: warning}
            exp_annotations: {summary: "hung keeps 1 GPU(s) busy, and none of its kernels ends"}

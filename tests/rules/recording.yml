# promtool test rules tests/rules/recording.yml
# Each rule has a case with a value, and one in which it must have none.
rule_files: [../../deploy/helm/warpgauge/rules/recording.yml]
group_eval_order: [warpgauge.recording, warpgauge.ranking]
tests:
  - name: activity and power, until a pause at 10m
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", gpu="0", uuid="U", model="H100"}', values: 1x10 stale}
      - {series: 'gpu_up{instance="a", gpu="0", uuid="U"}', values: 1x10 stale}
      - {series: 'gpu_up{instance="a", pci_bus_id="2A"}', values: 0x10 stale}
      # Only half of the time was observed.
      - {series: 'gpu_busy_observed_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+30x10 stale}
      - {series: 'gpu_activity_observed_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+30x10 stale}
      - {series: 'gpu_busy_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+27x10 stale}
      - {series: 'gpu_sm_active_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+24x10 stale}
      - {series: 'gpu_tensor_active_seconds_total{instance="a", gpu="0", uuid="U"}', values: 0+15x10 stale}
      - {series: 'gpu_power_watts{instance="a", gpu="0", uuid="U"}', values: 400x10 stale}
      - {series: 'gpu_power_limit_watts{instance="a", gpu="0", uuid="U"}', values: 700x11}
    promql_expr_test:
      - {eval_time: 10m, expr: 'round(gpu:busy:ratio_rate5m, 0.01)', exp_samples: [{labels: &gpu '{instance="a", gpu="0", uuid="U"}', value: 0.9}]}
      - {eval_time: 10m, expr: 'round(gpu:sm_active:ratio_rate5m, 0.01)', exp_samples: [{labels: *gpu, value: 0.8}]}
      - {eval_time: 10m, expr: 'round(gpu:tensor_active:ratio_rate5m, 0.01)', exp_samples: [{labels: *gpu, value: 0.5}]}
      - {eval_time: 10m, expr: 'round(fleet:gpu_busy:avg, 0.01)', exp_samples: [{value: 0.9}]}
      - {eval_time: 10m, expr: 'round(fleet:gpu_sm_active:avg, 0.01)', exp_samples: [{value: 0.8}]}
      - {eval_time: 10m, expr: 'round(fleet:gpu_tensor_active:avg, 0.01)', exp_samples: [{value: 0.5}]}
      - {eval_time: 10m, expr: 'round(fleet:gpu_power_watts:sum)', exp_samples: [{value: 400}]}
      - {eval_time: 10m, expr: 'round(fleet:gpu_power_limit_watts:sum)', exp_samples: [{value: 700}]}
      - {eval_time: 10m, expr: 'round(fleet:gpus_up:sum)', exp_samples: [{value: 1}]}
      - {eval_time: 10m, expr: 'round(instance:gpus:count)', exp_samples: [{labels: '{instance="a"}', value: 2}]}
      - eval_time: 11m
        expr: >-
          gpu:busy:ratio_rate5m or gpu:sm_active:ratio_rate5m or gpu:tensor_active:ratio_rate5m
          or fleet:gpu_busy:avg or fleet:gpu_sm_active:avg or fleet:gpu_tensor_active:avg
          or fleet:gpu_power_watts:sum or fleet:gpu_power_limit_watts:sum or fleet:gpus_up:sum
          or instance:gpus:count or gpu_place:size:ratio

  - name: a MIG instance counts by its slices
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", gpu="0", uuid="U", model="NVIDIA H100"}', values: 1x10}
      - {series: 'gpu_info{instance="a", gpu="1", uuid="V", model="NVIDIA A30"}', values: 1x10}
      - {series: 'gpu_mig_slices{instance="a", gpu="0", uuid="U", gpu_instance="2"}', values: 3x10}
      - {series: 'gpu_mig_slices{instance="a", gpu="1", uuid="V", gpu_instance="1"}', values: 2x10}
      - {series: 'gpu_info{instance="a", gpu="2", uuid="W", model="NVIDIA RTX PRO 4500 Blackwell"}', values: 1x10}
      - {series: 'gpu_mig_slices{instance="a", gpu="2", uuid="W", gpu_instance="3"}', values: 1x10}
      - {series: 'gpu_mig_graphics_active_seconds_total{instance="a", gpu="0", uuid="U", gpu_instance="2"}', values: 0+42x10}
      - {series: 'gpu_mig_activity_observed_seconds_total{instance="a", gpu="0", uuid="U", gpu_instance="2"}', values: 0+60x10}
      - {series: 'gpu_workload_allocated_seconds_total{instance="a", gpu="0", uuid="U", gpu_instance="2", workload="w"}', values: 0+60x10}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", gpu="0", uuid="U", gpu_instance="2", workload="w"}', values: 0+42x10}
    promql_expr_test:
      - {eval_time: 10m, expr: 'sum(gpu_place:size:ratio{gpu_instance="3"})', exp_samples: [{value: 0.5}]}
      - {eval_time: 10m, expr: 'sum(gpu_place:size:ratio{gpu_instance="1"})', exp_samples: [{value: 0.5}]}
      - {eval_time: 10m, expr: 'round(gpu:busy:ratio_rate5m, 0.01)', exp_samples: [{labels: *gpu, value: 0.3}]}
      - {eval_time: 10m, expr: 'round(sum(workload_gpu:held:rate5m), 0.01)', exp_samples: [{value: 0.43}]}
      - {eval_time: 10m, expr: 'round(sum(workload_gpu:busy:rate5m), 0.01)', exp_samples: [{value: 0.3}]}

  - name: holding is counted once, and idle time only where busy time is known
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", uuid="U"}', values: 1x20}
      - {series: 'gpu_info{instance="a", uuid="V"}', values: 1x20}
      - {series: 'gpu_info{instance="a", uuid="W"}', values: 1x20}
      # A pod has U, beside an agent with no allocation.
      - {series: 'gpu_workload_allocated_seconds_total{instance="a", uuid="U", workload="pod", namespace="ml"}', values: 0+60x10}
      - {series: 'gpu_workload_observed_seconds_total{instance="a", uuid="U", workload="pod", namespace="ml"}', values: 0+60x10}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", uuid="U", workload="pod", namespace="ml"}', values: 0+15x10}
      - {series: 'gpu_workload_energy_joules_total{instance="a", uuid="U", workload="pod", namespace="ml"}', values: 0+6000x10}
      - {series: 'gpu_workload_observed_seconds_total{instance="a", uuid="U", workload="agent"}', values: 0+60x10}
      # Two users share V, and one of them uses more than half.
      - {series: 'gpu_workload_observed_seconds_total{instance="a", uuid="V", workload="ann", user="ann"}', values: 0+60x10}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", uuid="V", workload="ann", user="ann"}', values: 0+54x10}
      - {series: 'gpu_workload_observed_seconds_total{instance="a", uuid="V", workload="bob", user="bob"}', values: 0+60x10}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", uuid="V", workload="bob", user="bob"}', values: 0x10}
      # W is under MPS.
      - {series: 'gpu_workload_allocated_seconds_total{instance="a", uuid="W", workload="mps", namespace="ml"}', values: 0+60x10}
    promql_expr_test:
      - eval_time: 10m
        expr: round(workload:gpus_held:rate5m, 0.01)
        exp_samples:
          - {labels: &pod '{workload="pod", namespace="ml"}', value: 1}
          - {labels: &ann '{workload="ann", user="ann"}', value: 0.5}
          - {labels: &bob '{workload="bob", user="bob"}', value: 0.5}
          - {labels: '{workload="mps", namespace="ml"}', value: 1}
      - eval_time: 10m
        expr: round(workload:gpus_busy:rate5m, 0.01)
        exp_samples: [{labels: *pod, value: 0.25}, {labels: *ann, value: 0.9}, {labels: *bob, value: 0}]
      - eval_time: 10m
        expr: round(workload:gpus_idle:rate5m, 0.01)
        exp_samples: [{labels: *pod, value: 0.75}, {labels: *ann, value: 0}, {labels: *bob, value: 0.5}]
      - eval_time: 10m
        expr: round(workload:gpus_idle:every5m, 0.01)
        exp_samples: [{labels: *pod, value: 0.75}, {labels: *bob, value: 0.5}]
      - {eval_time: 10m, expr: 'round(owner:gpus_held:rate5m{namespace="ml"}, 0.01)', exp_samples: [{labels: &ml '{namespace="ml"}', value: 2}]}
      - {eval_time: 10m, expr: 'round(owner:gpus_busy:rate5m{namespace="ml"}, 0.01)', exp_samples: [{labels: *ml, value: 0.25}]}
      - {eval_time: 10m, expr: 'round(owner:gpus_idle:rate5m{namespace="ml"}, 0.01)', exp_samples: [{labels: *ml, value: 0.75}]}
      - {eval_time: 10m, expr: 'round(owner:energy_joules:rate5m)', exp_samples: [{labels: *ml, value: 100}]}
      - eval_time: 16m
        expr: >-
          workload_gpu:held:rate5m or workload_gpu:busy:rate5m or workload:gpus_held:rate5m
          or workload:gpus_busy:rate5m or workload:gpus_idle:rate5m or owner:gpus_held:rate5m
          or owner:gpus_busy:rate5m or owner:gpus_idle:rate5m or owner:energy_joules:rate5m
          or workload:gpus_idle:every5m

  - name: the samples of an hour's job add up to an hour, across a restart of the exporter
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", uuid="U"}', values: 1x80}
      - {series: 'gpu_workload_allocated_seconds_total{instance="a", uuid="U", workload="w"}', values: _x5 0+60x30 60+60x29 1800x5}
    promql_expr_test:
      - {eval_time: 80m, expr: 'round(sum(sum_over_time(workload:gpus_held:rate5m[2h])) / 60, 0.05)', exp_samples: [{value: 1}]}

  - name: faults, from 10m
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", gpu="0", uuid="U", serial="S"}', values: 1x20}
      - {series: 'gpu_action_required{instance="a", gpu="0", uuid="U", action="reset"}', values: _x10 1x10}
      - {series: 'gpu_action_required{instance="a", pci_bus_id="2A", action="reboot"}', values: _x10 1x10}
      - {series: 'gpu_throttle_seconds_total{instance="a", gpu="0", uuid="U", reason="power_cap"}', values: 0+60x20}
      - {series: 'gpu_throttle_seconds_total{instance="a", gpu="0", uuid="U", reason="sw_thermal"}', values: 0x9 0+30x10}
      - {series: 'gpu_pcie_replays_total{instance="a", gpu="0", uuid="U"}', values: 7x9 7+60x10}
      - {series: 'gpu_nvlink_link_errors_total{instance="a", gpu="0", uuid="U", link="0"}', values: 0x9 0+60x10}
      - {series: 'gpu_nvlink_link_errors_total{instance="a", gpu="0", uuid="U", link="1"}', values: 0x9 0+120x10}
      - {series: 'gpu_ecc_volatile_errors_total{instance="a", gpu="0", uuid="U", error="correctable"}', values: 0x9 0+120x10}
    promql_expr_test:
      - {eval_time: 9m, expr: gpu:action_required:info or gpu_reason:throttled:rate5m or gpu_link:errors:rate5m or gpu:ecc_corrected:rate5m}
      - eval_time: 20m
        expr: round(gpu:action_required:info)
        exp_samples:
          - {labels: '{instance="a", gpu="0", uuid="U", serial="S", action="reset"}', value: 1}
          - {labels: '{instance="a", pci_bus_id="2A", action="reboot"}', value: 1}
      - {eval_time: 20m, expr: 'round(sum(gpu_reason:throttled:rate5m), 0.01)', exp_samples: [{value: 0.5}]}
      - eval_time: 20m
        expr: round(sum by (bus) (gpu_link:errors:rate5m))
        exp_samples: [{labels: '{bus="pcie"}', value: 1}, {labels: '{bus="nvlink"}', value: 3}]
      - {eval_time: 20m, expr: 'round(gpu:ecc_corrected:rate5m)', exp_samples: [{labels: *gpu, value: 2}]}

  - name: only busy GPUs of one model are peers; the third has none, and looks hung
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", uuid="U", model="H100"}', values: 1x20}
      - {series: 'gpu_info{instance="b", uuid="V", model="H100"}', values: 1x20}
      - {series: 'gpu_info{instance="c", uuid="W", model="L4"}', values: 1x20}
      - {series: 'gpu_workload_processes{instance="a", uuid="U", workload="w"}', values: 1x20}
      - {series: 'gpu_workload_processes{instance="b", uuid="V", workload="w"}', values: 1x20}
      - {series: 'gpu_workload_processes{instance="c", uuid="W", workload="w"}', values: 1x20}
      - {series: 'gpu_clock_hertz{instance="a", uuid="U", clock="sm"}', values: 1500x20}
      - {series: 'gpu_clock_hertz{instance="b", uuid="V", clock="sm"}', values: 500x20}
      - {series: 'gpu_clock_hertz{instance="c", uuid="W", clock="sm"}', values: 100x20}
      - {series: 'gpu_busy_seconds_total{instance="a", uuid="U"}', values: &until_10m 0+60x10 600x10}
      - {series: 'gpu_busy_seconds_total{instance="b", uuid="V"}', values: *until_10m}
      - {series: 'gpu_busy_seconds_total{instance="c", uuid="W"}', values: *until_10m}
      - {series: 'gpu_busy_observed_seconds_total{instance="a", uuid="U"}', values: 0+60x20}
      - {series: 'gpu_busy_observed_seconds_total{instance="b", uuid="V"}', values: 0+60x20}
      - {series: 'gpu_busy_observed_seconds_total{instance="c", uuid="W"}', values: 0+60x20}
      - {series: 'gpu_memory_utilization_ratio{instance="c", uuid="W"}', values: 0x20}
      - {series: 'gpu_power_watts{instance="c", uuid="W"}', values: 20x20}
      - {series: 'gpu_power_limit_watts{instance="c", uuid="W"}', values: 72x20}
    promql_expr_test:
      - {eval_time: 10m, expr: 'sum(workload_gpu:sm_clock_hertz:avg5m)', exp_samples: [{value: 2100}]}
      - eval_time: 10m
        expr: sum by (uuid) (workload_gpu:sm_clock:ratio_to_median)
        exp_samples: [{labels: '{uuid="U"}', value: 1.5}, {labels: '{uuid="V"}', value: 0.5}]
      - {eval_time: 10m, expr: 'sum by (uuid) (workload_gpu:looks_hung:info)', exp_samples: [{labels: '{uuid="W"}', value: 1}]}
      - {eval_time: 20m, expr: workload_gpu:sm_clock_hertz:avg5m or workload_gpu:sm_clock:ratio_to_median or workload_gpu:looks_hung:info}

  - name: a tenth of the time is traced on U and all of it on V, until 20m; the kernels on U stop at 10m
    interval: 1m
    input_series:
      - {series: 'gpu_info{instance="a", uuid="U"}', values: 1x40}
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="w"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="w"}', values: 0+6x20 120x19}
      - {series: 'gpu_launch_duration_seconds_count{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="w"}', values: 0+600x10 6000x29}
      - {series: 'gpu_agent_executing_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="w"}', values: 0+4.8x40}
      - {series: 'gpu_kernel_nccl_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="w"}', values: 0+0.6x40}
      - {series: 'gpu_workload_busy_seconds_total{instance="a", gpu="0", uuid="U", kind="slurm_job", workload="w"}', values: 0+60x40}
      - {series: 'gpu_agent_seconds_total{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="w"}', values: 0+60x40}
      - {series: 'gpu_agent_traced_seconds_total{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="w"}', values: 0+60x20 1200x19}
      - {series: 'gpu_kernel_nccl_seconds_total{instance="a", gpu="1", uuid="V", kind="slurm_job", workload="w"}', values: 0+30x40}
    promql_expr_test:
      - {eval_time: 10m, expr: 'round(min(agent:traced:ratio_rate5m), 0.01)', exp_samples: [{value: 0.1}]}
      - {eval_time: 10m, expr: 'round(sum(workload_gpu:launches:rate5m))', exp_samples: [{value: 100}]}
      - {eval_time: 10m, expr: 'round(sum(workload_gpu:executing:rate5m), 0.01)', exp_samples: [{value: 0.8}]}
      - {eval_time: 10m, expr: 'round(sum(workload_gpu:nccl:rate5m), 0.01)', exp_samples: [{value: 0.6}]}
      - eval_time: 10m
        expr: round(sum by (uuid) (workload_gpu:nccl:below_median), 0.01)
        exp_samples: [{labels: '{uuid="U"}', value: 0.2}, {labels: '{uuid="V"}', value: -0.2}]
      - {eval_time: 10m, expr: workload_gpu:kernel_stuck:info}
      - {eval_time: 16m, expr: 'sum by (uuid) (workload_gpu:kernel_stuck:info)', exp_samples: [{labels: '{uuid="U"}', value: 1}]}
      - eval_time: 26m
        expr: >-
          agent:traced:ratio_rate5m or workload_gpu:launches:rate5m or workload_gpu:executing:rate5m
          or workload_gpu:nccl:rate5m or workload_gpu:nccl:below_median or workload_gpu:kernel_stuck:info

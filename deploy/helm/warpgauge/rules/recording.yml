# Recording rules for the dashboards and alerts. docs/dashboards.md describes them.
groups:
  - name: warpgauge.recording
    # The fleet dashboard takes each sample for one minute when it adds up GPU-hours and energy.
    interval: 1m
    rules:
      # How much of a GPU each place is: 1 for the GPU itself, and its slices for a MIG instance.
      - record: gpu_place:size:ratio
        expr: |
          group by (instance, uuid) (gpu_info)
          or
          max by (instance, uuid, gpu_instance) (gpu_mig_slices)
            / on (instance, uuid) group_left ()
          (
            2 * group by (instance, uuid) (gpu_info{model=~".*RTX PRO (4500|5000).*"})
            or 4 * group by (instance, uuid) (gpu_info{model=~".*(A30|RTX PRO 6000).*"})
            or 7 * group by (instance, uuid) (gpu_info)
          )

      # Active time over observed time. The `and` ends a series when its readings stop, where a
      # rate alone would run on for five minutes.
      - record: gpu:busy:ratio_rate5m
        expr: |
          max by (instance, gpu, uuid) (
            rate(gpu_busy_seconds_total[5m]) / (rate(gpu_busy_observed_seconds_total[5m]) > 0)
            and gpu_busy_seconds_total
          )
          or
          sum by (instance, gpu, uuid) (
            (
              rate(gpu_mig_graphics_active_seconds_total[5m])
                / (rate(gpu_mig_activity_observed_seconds_total[5m]) > 0)
              and gpu_mig_graphics_active_seconds_total
            ) * on (instance, uuid, gpu_instance) group_left gpu_place:size:ratio
          )
      - record: gpu:sm_active:ratio_rate5m
        expr: |
          max by (instance, gpu, uuid) (
            rate(gpu_sm_active_seconds_total[5m]) / (rate(gpu_activity_observed_seconds_total[5m]) > 0)
            and gpu_sm_active_seconds_total
          )
      - record: gpu:tensor_active:ratio_rate5m
        expr: |
          max by (instance, gpu, uuid) (
            rate(gpu_tensor_active_seconds_total[5m]) / (rate(gpu_activity_observed_seconds_total[5m]) > 0)
            and gpu_tensor_active_seconds_total
          )

      # These exist only while something is wrong, so they cost a healthy fleet nothing.
      - record: gpu:action_required:info
        expr: |
          group by (instance, gpu, uuid, pci_bus_id, action, reason, serial) (
            gpu_action_required
              * on (instance, uuid) group_left (serial) group by (instance, uuid, serial) (gpu_info)
            or ignoring (serial) gpu_action_required
          )
      - record: gpu_reason:throttled:rate5m
        expr: |
          max by (instance, gpu, uuid, reason) (
            rate(gpu_throttle_seconds_total{reason=~"hw_.*|sw_thermal"}[5m]) > 0
            and gpu_throttle_seconds_total{reason=~"hw_.*|sw_thermal"}
          )
      - record: gpu_link:errors:rate5m
        expr: |
          sum by (instance, gpu, uuid, bus) (
            label_replace(rate(gpu_pcie_replays_total[5m]) > 0, "bus", "pcie", "", "")
            or label_replace(rate(gpu_nvlink_link_errors_total[5m]) > 0, "bus", "nvlink", "", "")
          )
      - record: gpu:ecc_corrected:rate5m
        expr: |
          max by (instance, gpu, uuid) (rate(gpu_ecc_volatile_errors_total{error="correctable"}[5m]) > 0)

      # GPUs that a workload keeps from others: what it was allocated or, where nothing was
      # allocated, an equal part with the others that have a process there.
      - record: workload_gpu:held:rate5m
        expr: |
          (
            sum by (instance, gpu, uuid, gpu_instance, kind, workload, namespace, user) (
              rate(gpu_workload_allocated_seconds_total[5m]) > 0
            )
            or on (instance, uuid, gpu_instance)
            sum by (instance, gpu, uuid, gpu_instance, kind, workload, namespace, user) (
              rate(gpu_workload_observed_seconds_total[5m]) > 0
            )
              / on (instance, uuid, gpu_instance) group_left ()
            clamp_min(sum by (instance, uuid, gpu_instance) (rate(gpu_workload_observed_seconds_total[5m])), 1)
          ) * on (instance, uuid, gpu_instance) group_left gpu_place:size:ratio
      - record: workload_gpu:busy:rate5m
        expr: |
          sum by (instance, gpu, uuid, gpu_instance, kind, workload, namespace, user) (
            rate(gpu_workload_busy_seconds_total[5m])
          ) * on (instance, uuid, gpu_instance) group_left gpu_place:size:ratio

      - record: workload:gpus_held:rate5m
        expr: sum by (kind, workload, namespace, user) (workload_gpu:held:rate5m)
      - record: workload:gpus_busy:rate5m
        expr: sum by (kind, workload, namespace, user) (workload_gpu:busy:rate5m)
      # Where busy time is not known, as under MPS, neither is idle time.
      - record: workload:gpus_idle:rate5m
        expr: |
          sum by (kind, workload, namespace, user) (
            clamp_min(workload_gpu:held:rate5m - workload_gpu:busy:rate5m, 0)
          )

      - record: owner:gpus_held:rate5m
        expr: sum by (kind, namespace, user) (workload:gpus_held:rate5m)
      - record: owner:gpus_busy:rate5m
        expr: sum by (kind, namespace, user) (workload:gpus_busy:rate5m)
      - record: owner:gpus_idle:rate5m
        expr: sum by (kind, namespace, user) (workload:gpus_idle:rate5m)
      - record: owner:energy_joules:rate5m
        expr: sum by (kind, namespace, user) (rate(gpu_workload_energy_joules_total[5m]))

      # The SM clock of each busy GPU against its peers: the same model in the same workload.
      - record: workload_gpu:sm_clock_hertz:avg5m
        expr: |
          group by (instance, gpu, uuid, kind, workload) (gpu_workload_processes{gpu_instance=""} > 0)
            * on (instance, uuid) group_left (model) group by (instance, uuid, model) (gpu_info)
            * on (instance, uuid) group_left ()
          (
            max by (instance, gpu, uuid) (avg_over_time(gpu_clock_hertz{clock="sm"}[5m]))
            and gpu:busy:ratio_rate5m > 0.8
          )
      - record: workload_gpu:sm_clock:ratio_to_median
        expr: |
          workload_gpu:sm_clock_hertz:avg5m
            / on (kind, workload, model) group_left ()
          (
            quantile by (kind, workload, model) (0.5, workload_gpu:sm_clock_hertz:avg5m)
            and count by (kind, workload, model) (workload_gpu:sm_clock_hertz:avg5m) > 1
          )

      # A kernel that spins in a collective is always busy, draws little and steadily, and moves
      # nothing. The tensor and NVLink tests apply only where the GPU reports them.
      - record: workload_gpu:looks_hung:info
        expr: |
          group by (instance, gpu, uuid, kind, workload, namespace, user) (gpu_workload_processes > 0)
            and on (instance, uuid) gpu:busy:ratio_rate5m > 0.95
            and on (instance, uuid) max_over_time(gpu_memory_utilization_ratio[5m]) < 0.02
            and on (instance, uuid) max_over_time(gpu_power_watts[5m]) / gpu_power_limit_watts < 0.35
            and on (instance, uuid) stddev_over_time(gpu_power_watts[5m]) / gpu_power_limit_watts < 0.01
            unless on (instance, uuid) gpu:tensor_active:ratio_rate5m > 0.01
            unless on (instance, uuid) rate(gpu_nvlink_transmit_bytes_total[5m]) > 1e8

      # An agent's counters hold only what it saw. A rate divided by this stands for all the time.
      - record: agent:traced:ratio_rate5m
        expr: |
          (rate(gpu_agent_traced_seconds_total[5m]) > 0) / (rate(gpu_agent_seconds_total[5m]) > 0)
            and gpu_agent_seconds_total
      - record: workload_gpu:launches:rate5m
        expr: |
          sum by (instance, gpu, uuid, gpu_instance, kind, workload, namespace, user) (
            rate(gpu_launch_duration_seconds_count[5m]) / agent:traced:ratio_rate5m
          )
      - record: workload_gpu:executing:rate5m
        expr: |
          sum by (instance, gpu, uuid, gpu_instance, kind, workload, namespace, user) (
            rate(gpu_agent_executing_seconds_total[5m]) / agent:traced:ratio_rate5m
          )
      - record: workload_gpu:nccl:rate5m
        expr: |
          sum by (instance, gpu, uuid, gpu_instance, kind, workload, namespace, user) (
            rate(gpu_kernel_nccl_seconds_total[5m]) / agent:traced:ratio_rate5m
          )

      # Ranks wait for the slowest inside collectives, so that one spends the least time in them.
      - record: workload_gpu:nccl:below_median
        expr: |
          quantile by (kind, workload) (0.5, workload_gpu:nccl:rate5m > 0)
            - on (kind, workload) group_right ()
          (workload_gpu:nccl:rate5m > 0)

      # A kernel is counted when it ends. A workload that merely rests is not busy.
      - record: workload_gpu:kernel_stuck:info
        expr: |
          group by (instance, gpu, uuid, gpu_instance, kind, workload, namespace, user) (
            workload_gpu:launches:rate5m == 0
              and workload_gpu:busy:rate5m / on (instance, uuid, gpu_instance) group_left gpu_place:size:ratio > 0.9
              and on (instance, uuid, gpu_instance, kind, workload) gpu_launch_duration_seconds_count > 0
          )

      - record: instance:gpus:count
        expr: count by (instance) (gpu_up)
      - record: fleet:gpus_up:sum
        expr: sum(gpu_up)
      - record: fleet:gpu_busy:avg
        expr: avg(gpu:busy:ratio_rate5m)
      - record: fleet:gpu_sm_active:avg
        expr: avg(gpu:sm_active:ratio_rate5m)
      - record: fleet:gpu_tensor_active:avg
        expr: avg(gpu:tensor_active:ratio_rate5m)
      - record: fleet:gpu_power_watts:sum
        expr: sum(gpu_power_watts)
      - record: fleet:gpu_power_limit_watts:sum
        expr: sum(gpu_power_limit_watts and gpu_power_watts)

  # Five-minute means taken every five minutes miss nothing, and a long ranking reads a fifth as much.
  - name: warpgauge.ranking
    interval: 5m
    rules:
      - record: workload:gpus_idle:every5m
        expr: workload:gpus_idle:rate5m > 0

# The source of ../helm/warpgauge/dashboards/fleet.json. docs/dashboards.md explains the format.
title: GPU fleet
about: What needs action, who leaves GPUs idle, and what each team used.
range: 24h
refresh: 1m
# Recorded series have one sample a minute.
step: 1m
rows:
  - title: Now
    panels:
      - title: GPUs answering
        about: GPUs that answer the exporter now. Paused nodes and nodes that cannot be scraped are not counted.
        stat: sum(gpu_up)
      - title: Need action
        about: GPUs that must be drained, reset, rebooted or replaced.
        stat: sum(1 - gpu_healthy)
        alarm: red
      - title: Nodes not scraped
        about: Targets of the exporter's scrape jobs that Prometheus cannot reach. Nothing is known of their GPUs.
        stat: sum(1 - (up{job=~".*warpgauge.*"} or up and on (job, instance) last_over_time(warpgauge_build_info[1h])))
        alarm: red
      - title: Nodes paused
        about: Nodes whose exporter has let go of the driver on request. This is maintenance, not failure.
        stat: sum(warpgauge_paused)
        alarm: blue
      - title: GPUs held
        about: GPUs that workloads have allocated or have a process on. A MIG instance counts by its slices.
        stat: sum(owner:gpus_held:rate5m)
      - title: Held but idle
        about: The part of the held GPUs in which no kernel ran, over the last five minutes.
        stat: sum(owner:gpus_idle:rate5m)

  - title: What needs action, and is everything seen?
    panels:
      - title: GPUs to take out of service
        about: Each thing that must be done, and why. The node's dashboard lists the workloads that are affected.
        width: 24
        by: [instance, gpu, action, reason, pci_bus_id, uuid, serial]
        list: gpu:action_required:info
      - title: Not answering
        about: Each GPU or driver that cannot be read. The reason no_permission means that the exporter was not granted the GPU, and is no hardware fault.
        by: [instance, pci_bus_id, reason, call]
        list: gpu_down_info or gpu_driver_down_info
      - title: Collectors that miss readings
        about: Collectors that have failed or are degraded. Run warpgauge check on the node for the remedy.
        by: [instance, collector, state, reason]
        list: warpgauge_collector_state{state=~"failed|degraded"}
      - title: Latest Xid errors
        about: When each code was last seen, in the chosen time range. The class application is the program's fault and condemns no hardware.
        width: 24
        by: [instance, gpu, pci_bus_id, xid, class]
        columns:
          - {name: Last seen, unit: dateTimeFromNow, max: '1000 * gpu_xid_last_timestamp_seconds > 1000 * (time() - $__range_s)'}

  - title: Is the fleet used, and who holds it idle?
    panels:
      - title: Activity
        about: Means over all GPUs. Busy says only that some kernel ran; SM and tensor activity say how much of the chip worked, and cover only GPUs that report them.
        width: 8
        unit: percentunit
        lines: [[busy, fleet:gpu_busy:avg], [SM active, fleet:gpu_sm_active:avg], [tensor active, fleet:gpu_tensor_active:avg]]
      - title: GPUs held and idle
        about: The gap between answering and held is free capacity. Idle is capacity that is held and not used.
        width: 8
        lines: [[answering, fleet:gpus_up:sum], [held, sum(owner:gpus_held:rate5m)], [held but idle, sum(owner:gpus_idle:rate5m)]]
      - title: Power
        about: Power drawn by all boards, against the sum of their limits.
        width: 8
        unit: watt
        lines: [[drawn, fleet:gpu_power_watts:sum], [limit, fleet:gpu_power_limit_watts:sum]]
      - title: Most idle GPU-hours
        about: Time held less time busy, over the chosen range. It includes allocations with no process. Workloads whose busy time cannot be measured are left out.
        by: [workload, kind, user]
        columns:
          - {name: Idle GPU-hours, sum: 'sum_over_time(workload:gpus_idle:every5m[$__range]) / 12'}
      - title: Largest workloads now
        about: The workloads that hold the most GPUs, and how many of those they keep busy.
        by: [workload, kind, user]
        columns:
          - {name: GPUs held, sum: workload:gpus_held:rate5m}
          - {name: GPUs busy, sum: workload:gpus_busy:rate5m and workload:gpus_held:rate5m}
      - title: Use by namespace and user
        about: Totals over the chosen range, from counters. Choose seven days for a weekly report. Energy on a shared GPU is an estimate, and what no workload accounts for is unattributed.
        width: 24
        top: 500
        by: [kind, namespace, user]
        columns:
          - {name: Held GPU-hours, sum: 'sum_over_time(owner:gpus_held:rate5m[$__range]) / 60'}
          - {name: Busy GPU-hours, sum: 'sum_over_time(owner:gpus_busy:rate5m[$__range]) / 60'}
          - {name: Idle GPU-hours, sum: 'sum_over_time(owner:gpus_idle:rate5m[$__range]) / 60'}
          - {name: Energy, unit: watth, sum: 'sum_over_time(owner:energy_joules:rate5m[$__range]) / 60'}

  - title: What slows work down?
    panels:
      - title: Stragglers
        about: Busy GPUs whose SM clock is 5% or more below the median of the same model in the same job.
        by: [workload, instance, gpu]
        columns:
          - {name: Below median, unit: percentunit, max: '1 - workload_gpu:sm_clock:ratio_to_median{kind=~"pod|slurm_job|container"} >= 0.05'}
      - title: Workloads that look hung
        about: Always busy, at low and flat power, moving no data. This is a heuristic, so ask the owner before ending anything.
        by: [workload, kind, user]
        columns:
          - {name: GPUs, sum: workload_gpu:looks_hung:info}
      - title: Ranks that others wait for
        about: GPUs that spend less time in NCCL than the median of their workload, by 5% of the time or more. It needs agents that trace.
        by: [workload, instance, gpu]
        columns:
          - {name: Others wait, unit: percentunit, max: 'workload_gpu:nccl:below_median{kind=~"pod|slurm_job|container"} >= 0.05'}
      - title: Workloads whose kernels do not end
        about: Busy for five minutes in which no kernel ended. It needs agents that trace.
        by: [workload, kind, user]
        columns:
          - {name: GPUs, sum: workload_gpu:kernel_stuck:info}
      - title: Most throttled
        about: Time slowed by heat or by hardware protection, over the chosen range. The power cap is normal under load and is left out.
        by: [instance, gpu, reason]
        columns:
          - {name: Throttled, unit: s, sum: '60 * sum_over_time(gpu_reason:throttled:rate5m[$__range])'}
      - title: Most link errors
        about: PCIe replays and NVLink errors over the chosen range.
        by: [instance, gpu, bus]
        columns:
          - {name: Errors, sum: '60 * sum_over_time(gpu_link:errors:rate5m[$__range])'}

  - title: What needs fixing next?
    panels:
      - title: Most corrected memory errors
        about: Corrected ECC errors over the chosen range. Cards are listed by UUID, which follows them between nodes.
        by: [instance, gpu, uuid]
        columns:
          - {name: Errors, sum: '60 * sum_over_time(gpu:ecc_corrected:rate5m[$__range])'}
      - title: Most repaired memory
        about: Rows remapped or pages retired over each card's life.
        by: [instance, gpu, uuid]
        columns:
          - {name: Repairs, sum: gpu_remapped_rows_total > 0 or gpu_retired_pages_total > 0}
      - title: Models, drivers and VBIOS
        about: How many GPUs have each combination. A small group is drift.
        by: [model, driver_version, vbios_version]
        columns:
          - {name: GPUs, sum: gpu_info}
      - title: Settings that drift
        about: Power limits that are not the default, and modes that will change at the next reset.
        by: [instance, gpu, setting]
        list: >-
          label_replace(gpu_power_limit_watts != gpu_power_default_limit_watts, "setting", "power limit is not the default", "", "")
          or label_replace(gpu_ecc_mode_enabled{when="pending"} != ignoring (when) gpu_ecc_mode_enabled{when="current"}, "setting", "ECC change pending", "", "")
          or label_replace(gpu_mig_mode_enabled{when="pending"} != ignoring (when) gpu_mig_mode_enabled{when="current"}, "setting", "MIG change pending", "", "")

  - title: Nodes
    panels:
      - title: Nodes, busiest first
        about: Every node that reports GPUs. Click a column to sort by it, and a node to open it.
        width: 24
        top: 5000
        by: [instance]
        columns:
          - {name: Busy, unit: percentunit, avg: gpu:busy:ratio_rate5m}
          - {name: SM active, unit: percentunit, avg: gpu:sm_active:ratio_rate5m}
          - {name: GPUs, max: instance:gpus:count}
          - {name: Fullest memory, unit: percentunit, max: gpu_memory_used_bytes / gpu_memory_total_bytes}
          - {name: Hottest, unit: celsius, max: gpu_temperature_celsius}
          - {name: Power, unit: watt, sum: gpu_power_watts}

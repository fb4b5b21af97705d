# The source of ../helm/warpgauge/dashboards/workload.json. docs/dashboards.md explains the format.
title: GPU workload
about: One pod, Slurm job, container, service or user, on all its GPUs.
range: 3h
refresh: 1m
variables:
  - {name: workload, of: workload, from: 'workload:gpus_held:rate5m'}
  # Without this, each query of a device's series would read the whole fleet's.
  - {name: nodes, of: instance, from: 'gpu_workload_processes{<own>}', choice: hidden}
selectors:
  own: workload="$workload"
  # Narrows a device's series to the times when the workload was on it.
  held: '{instance=~"$nodes"} and on (instance, uuid) gpu_workload_processes{workload="$workload", gpu_instance=""}'
  held_mig: '{instance=~"$nodes"} and on (instance, uuid, gpu_instance) gpu_workload_processes{workload="$workload"}'
rows:
  - title: What it holds and uses
    panels:
      - title: GPUs held
        about: GPUs that it has allocated or has a process on. A MIG instance counts by its slices.
        stat: sum(workload:gpus_held:rate5m{<own>})
      - title: GPUs busy
        about: How many GPUs its own kernels kept busy in the last five minutes. It is unknown under MPS.
        stat: sum(workload:gpus_busy:rate5m{<own>})
      - title: Held GPU-hours
        about: What it has held over the chosen range.
        stat: sum(sum_over_time(workload:gpus_held:rate5m{<own>}[$__range])) / 60
      - title: Idle GPU-hours
        about: Time held less time busy, over the chosen range.
        stat: sum(sum_over_time(workload:gpus_idle:rate5m{<own>}[$__range])) / 60
      - title: Energy
        about: Its energy over the chosen range. On a shared GPU this is an estimate.
        stat: sum(increase(gpu_workload_energy_joules_total{<own>}[$__range])) / 3600
        unit: watth
      - title: GPUs that look hung
        about: Its GPUs that are always busy, at low and flat power, moving no data. Compiling or checkpointing can look alike.
        stat: count(workload_gpu:looks_hung:info{<own>})
        alarm: orange
        empty: None seen
      - title: Its GPUs
        about: Its own share of each GPU or MIG instance, now.
        width: 24
        top: 5000
        by: [instance, gpu, gpu_instance]
        columns:
          - {name: Memory, unit: bytes, sum: 'gpu_workload_memory_bytes{<own>}'}
          - {name: Peak in a minute, unit: bytes, sum: 'gpu_workload_memory_peak_bytes{<own>}'}
          - {name: Busy, unit: percentunit, sum: 'gpu_workload_busy_ratio{<own>}'}
          - {name: Allocated, unit: percentunit, sum: 'gpu_workload_allocated_ratio{<own>}'}
          - {name: Processes, sum: 'gpu_workload_processes{<own>}'}
      - title: Busy
        about: Time in which its own kernels ran, as a share of its time on each GPU or MIG instance.
        unit: percentunit
        lines: [['{{instance}} GPU {{gpu}} {{gpu_instance}}', 'per(gpu_workload_busy_seconds_total, gpu_workload_observed_seconds_total){<own>}']]
      - title: Memory
        about: The most device memory that it held in each minute.
        unit: bytes
        lines: [['{{instance}} GPU {{gpu}} {{gpu_instance}}', 'gpu_workload_memory_peak_bytes{<own>}']]

  - title: Is the work useful, or hung? (whole devices, other tenants included)
    panels:
      - title: Activity of its GPUs
        about: Means over its GPUs. Busy with the others near zero is a kernel that waits. All but busy need Hopper or later, or the cupti collector.
        width: 8
        unit: percentunit
        lines:
          - [busy, 'avg(gpu_utilization_ratio<held>)']
          - [SM active, 'avg(gpu_sm_active_ratio<held>)']
          - [occupancy, 'avg(gpu_sm_occupancy_ratio<held>)']
          - [tensor, 'avg(gpu_tensor_active_ratio<held>)']
          - [FP32, 'avg(gpu_fp32_active_ratio<held>)']
          - [FP64, 'avg(gpu_fp64_active_ratio<held>)']
          - [DRAM, 'avg(gpu_dram_active_ratio<held>)']
      - title: Power against the limit
        about: Real work draws much, and unevenly. A hung collective draws little, and steadily.
        width: 8
        unit: percentunit
        lines: [['{{instance}} GPU {{gpu}}', '(gpu_power_watts<held>) / gpu_power_limit_watts{instance=~"$nodes"}']]
      - title: Link traffic
        about: Summed over its GPUs. It needs Hopper or later, or the cupti collector.
        width: 8
        unit: Bps
        lines:
          - [NVLink sent, 'sum(gpu_nvlink_transmit_bytes_per_second<held>)']
          - [PCIe sent, 'sum(gpu_pcie_transmit_bytes_per_second<held>)']
          - [PCIe received, 'sum(gpu_pcie_receive_bytes_per_second<held>)']
      - title: Activity of its MIG instances
        about: Means over its MIG instances, each as a share of the instance. It needs Hopper or later.
        width: 24
        unit: percentunit
        lines:
          - [SM active, 'avg(gpu_mig_sm_active_ratio<held_mig>)']
          - [tensor, 'avg(gpu_mig_tensor_active_ratio<held_mig>)']
          - [DRAM, 'avg(gpu_mig_dram_active_ratio<held_mig>)']

  - title: Which GPU is the straggler?
    panels:
      - title: SM clock against the median
        about: Each busy GPU against the same model in this workload. Healthy ranks wait inside collectives and look busy, so the clock tells more than utilisation.
        unit: percentunit
        lines: [['{{instance}} GPU {{gpu}}', 'workload_gpu:sm_clock:ratio_to_median{<own>}']]
      - title: Tensor activity by GPU
        about: A slow rank computes for longer than its peers, which wait for it. Compare ranks that have the same role.
        unit: percentunit
        lines: [['{{instance}} GPU {{gpu}}', 'gpu:tensor_active:ratio_rate5m<held>']]
      - title: Slowed by heat or hardware
        about: The share of time that each of its GPUs was throttled, leaving out the power cap.
        unit: percentunit
        lines: [['{{instance}} GPU {{gpu}} {{reason}}', 'gpu_reason:throttled:rate5m<held>']]
        empty: None reported
      - title: Temperature
        about: The die of each of its GPUs. One that runs hotter than its peers usually runs slower.
        unit: celsius
        lines: [['{{instance}} GPU {{gpu}}', 'gpu_temperature_celsius<held>']]

  - title: Is the CPU the limit? (needs --collector.papi)
    collapsed: true
    panels:
      - title: CPU cores in use
        about: CPU time of its GPU processes and their children. A flat whole number beside an idle GPU is a thread, often a data loader, that cannot keep up.
        lines:
          - - '{{instance}} {{container}}'
            - >-
              rate(gpu_workload_papi_events_total{<own>, event="perf::TASK-CLOCK"}[$__rate_interval]) / 1e9
              / ignoring (event) (rate(gpu_workload_papi_observed_seconds_total{<own>}[$__rate_interval]) > 0)
      - title: Other CPU events
        about: Each other event that is counted, per second, summed over its nodes. Cycles, instructions and cache misses need hardware counters.
        unit: cps
        lines:
          - - '{{event}}'
            - >-
              sum by (event) (rate(gpu_workload_papi_events_total{<own>, event!="perf::TASK-CLOCK"}[$__rate_interval])
              / ignoring (event) group_left () (rate(gpu_workload_papi_observed_seconds_total{<own>}[$__rate_interval]) > 0))

  - title: Which kernels take the time?
    panels:
      - title: Kernel profile
        about: Kernel times come from an agent inside the program.
        width: 24
        text: >-
          If the workload's agent traces, see
          [GPU kernels](/d/warpgauge-kernels?var-workload=${workload:percentencode}&${__url_time_range}).
          If it is dormant, run `warpgauge profile --pid PID --for 10s` on the node. Without an
          agent, start the program with `warpgauge run -- COMMAND`.

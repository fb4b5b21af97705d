# The source of ../helm/warpgauge/dashboards/kernels.json. docs/dashboards.md explains the format.
title: GPU kernels
about: What one workload's agents have seen. Rates are five-minute means, extrapolated from the traced time.
range: 3h
refresh: 1m
variables:
  - {name: workload, of: workload, from: gpu_agent_processes}
selectors:
  own: workload="$workload"
  # Extrapolates a counter that has one label more than the traced time.
  all_time: '{workload="$workload"}[5m]) / ignoring (kernel, direction) group_left () agent:traced:ratio_rate5m{workload="$workload"}'
  in_range: '{workload="$workload"}[$__range])'
  lately: '{workload="$workload"}[$__rate_interval])'
rows:
  - title: Now
    panels:
      - title: Time traced
        about: The least of its GPUs. The smaller this is, the more the other figures scatter.
        stat: min(agent:traced:ratio_rate5m{<own>})
        unit: percentunit
        empty: Not tracing
      - title: Executing
        about: The share of time in which a kernel, copy or memset ran, as a mean over its GPUs.
        stat: avg(workload_gpu:executing:rate5m{<own>})
        unit: percentunit
      - title: In NCCL
        about: The share of time in NCCL kernels, waiting included, as a mean over its GPUs.
        stat: avg(workload_gpu:nccl:rate5m{<own>})
        unit: percentunit
      - title: Launches
        about: Kernels each second, over all its GPUs.
        stat: sum(workload_gpu:launches:rate5m{<own>})
        unit: cps
      - title: GPUs with a stuck kernel
        about: Its GPUs that were busy for five minutes in which no kernel ended.
        stat: count(workload_gpu:kernel_stuck:info{<own>})
        alarm: orange
        empty: None seen
      - title: Records lost
        about: Over the chosen range. With any, the totals are too low.
        stat: sum(increase(gpu_agent_dropped_records_total<in_range>)
        alarm: orange
        empty: None seen

  - title: Which kernels take the time?
    panels:
      - title: Kernels by time
        about: Over the chosen range and all its GPUs. Kernels past the daemon's limit are added up as other.
        width: 24
        by: [kernel]
        columns:
          - {name: Share, unit: percentunit, sum: '(increase(gpu_kernel_seconds_total<in_range> > 0) / scalar(sum(increase(gpu_kernel_seconds_total<in_range>))'}
          - {name: Mean length, unit: s, max: 'sum by (kernel) (increase(gpu_kernel_seconds_total<in_range>) / (sum by (kernel) (increase(gpu_kernel_launches_total<in_range>) > 0)'}
          - {name: Launches seen, sum: 'increase(gpu_kernel_launches_total<in_range>'}
      - title: Time by kernel
        about: How many GPUs each of the ten largest kernels keeps busy. Kernels that overlap each count.
        stack: true
        lines: [['{{kernel}}', 'topk(10, sum by (kernel) (rate(gpu_kernel_seconds_total<all_time>))']]
      - title: Stall reasons
        about: What the warps of each kernel waited for, over the chosen range. It needs PC sampling.
        by: [kernel, reason]
        columns:
          - {name: Samples, sum: 'increase(gpu_kernel_stall_samples_total<in_range>'}
        empty: Not sampled
      - title: GPU events
        about: What `warpgauge run --event` has counted inside the program, since it started.
        width: 24
        by: [event]
        columns:
          - {name: Count, sum: 'gpu_workload_papi_events_total{<own>, uuid!=""}'}
        empty: None counted

  - title: Does the GPU wait, and for what?
    panels:
      - title: Executing
        about: The share of time in which a kernel, copy or memset ran. In the rest, the GPU waits for the CPU.
        unit: percentunit
        lines: [['{{instance}} GPU {{gpu}} {{gpu_instance}}', 'workload_gpu:executing:rate5m{<own>}']]
      - title: Time in NCCL
        about: Ranks wait inside collectives, so the lowest line is the one that the others wait for.
        unit: percentunit
        lines: [['{{instance}} GPU {{gpu}} {{gpu_instance}}', 'workload_gpu:nccl:rate5m{<own>}']]
      - title: Kernel length
        about: Estimated from coarse buckets. Below about 10 µs, launching a kernel costs as much as running it.
        width: 8
        unit: s
        lines:
          - [median, 'histogram_quantile(0.5, sum by (le) (rate(gpu_launch_duration_seconds_bucket{<own>}[5m]))) >= 0']
          - [99th percentile, 'histogram_quantile(0.99, sum by (le) (rate(gpu_launch_duration_seconds_bucket{<own>}[5m]))) >= 0']
      - title: Launch delay
        about: From launch to start. A long delay means that work is queued ahead, and a short one that the GPU waits for the CPU.
        width: 8
        unit: s
        lines:
          - [median, 'histogram_quantile(0.5, sum by (le) (rate(gpu_launch_delay_seconds_bucket{<own>}[5m]))) >= 0']
          - [99th percentile, 'histogram_quantile(0.99, sum by (le) (rate(gpu_launch_delay_seconds_bucket{<own>}[5m]))) >= 0']
      - title: Copies
        about: Data that it copies or sets, over all its GPUs.
        width: 8
        unit: Bps
        lines: [['{{direction}}', 'sum by (direction) (rate(gpu_copy_bytes_total<all_time>)']]

  - title: StarPU
    collapsed: true
    panels:
      - title: Codelets by time
        about: Over the chosen range. Every task is counted. Delay is from submission to start.
        width: 24
        by: [codelet]
        columns:
          - {name: Time, unit: s, sum: 'increase(gpu_starpu_task_seconds_total<in_range>'}
          - {name: Tasks, sum: 'increase(gpu_starpu_tasks_total<in_range>'}
          - {name: Mean length, unit: s, max: 'sum by (codelet) (increase(gpu_starpu_task_seconds_total<in_range>) / (sum by (codelet) (increase(gpu_starpu_tasks_total<in_range>) > 0)'}
          - {name: Mean delay, unit: s, max: 'sum by (codelet) (increase(gpu_starpu_task_delay_seconds_total<in_range>) / (sum by (codelet) (increase(gpu_starpu_tasks_total<in_range>) > 0)'}
      - title: Tasks
        about: Tasks that end each second.
        unit: cps
        lines: [['{{codelet}}', 'sum by (codelet) (rate(gpu_starpu_tasks_total<lately>)']]
      - title: Overhead by worker
        about: The share of each worker's time that goes to scheduling, waiting for data and sleeping.
        unit: percentunit
        lines: [['{{instance}} {{worker}}', 'per(gpu_starpu_worker_overhead_seconds_total, gpu_starpu_worker_seconds_total){<own>}']]

  - title: The agents
    panels:
      - title: Processes with an agent
        about: An obstacle says why an agent does not trace when it should.
        width: 24
        by: [instance, mode, obstacle]
        columns:
          - {name: Processes, sum: 'gpu_agent_processes{<own>}'}

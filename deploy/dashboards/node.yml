# The source of ../helm/warpgauge/dashboards/node.json. docs/dashboards.md explains the format.
title: GPU node
about: The health, work, memory, throttling and links of each GPU in one node.
range: 1h
refresh: 30s
variables:
  - {name: instance, of: instance, from: warpgauge_build_info}
  - {name: gpu, of: gpu, from: 'gpu_info{<node>}', choice: several}
selectors:
  node: instance="$instance"
  gpu: instance="$instance", gpu=~"$gpu"
rows:
  - title: Health
    panels:
      - title: GPUs answering
        about: GPUs that answer the exporter now. It is unknown in a pause.
        stat: sum(gpu_up{<node>})
      - title: Not answering
        about: GPUs that are on the PCI bus, or were, and cannot be read.
        stat: sum(1 - gpu_up{<node>})
        alarm: red
      - title: Need action
        about: GPUs that must be drained, reset, rebooted or replaced.
        stat: sum(1 - gpu_healthy{<node>})
        alarm: red
      - title: Xids unwatched
        about: GPUs whose Xid errors come through neither NVML's events nor the kernel log.
        stat: sum(1 - max by (gpu, pci_bus_id) (gpu_xid_watch_live{<node>}))
        alarm: orange
      - title: Paused
        about: 1 while the exporter has let go of the driver on request. This is maintenance, not failure.
        stat: max(warpgauge_paused{<node>})
        alarm: blue
      - title: Oldest reading
        about: The age of the oldest GPU reading, by Prometheus's clock. It includes the wait for the next scrape.
        stat: clamp_min(time() - min(gpu_last_read_timestamp_seconds{<node>}), 0)
        unit: s
      - title: GPUs
        about: What each GPU is. The index can change with a reboot; the UUID and serial follow the card.
        width: 24
        by: [gpu, model, pci_bus_id, uuid, serial, driver_version, vbios_version]
        list: gpu_info{<gpu>}
      - title: To do
        about: Each thing that must be done, and each GPU or driver that cannot be read. The reason no_permission means that the exporter was not granted the GPU.
        by: [gpu, pci_bus_id, action, reason, call]
        list: gpu_action_required{<gpu>} or on (gpu, pci_bus_id, reason) gpu_down_info{<gpu>} or gpu_driver_down_info{<node>}
      - title: Xid errors
        about: When each code was last seen. The class application is the program's fault and condemns no hardware.
        by: [gpu, pci_bus_id, xid, class]
        columns:
          - {name: Last seen, unit: dateTimeFromNow, max: '1000 * gpu_xid_last_timestamp_seconds{<gpu>}'}

  - title: Is it doing useful work?
    panels:
      - title: Busy
        about: Time in which any kernel ran, however little of the chip it used.
        width: 8
        unit: percentunit
        lines: [['GPU {{gpu}}', 'per(gpu_busy_seconds_total, gpu_busy_observed_seconds_total){<gpu>}']]
      - title: SM active
        about: Time in which a multiprocessor had a warp to run, averaged over them. It needs Hopper or later, or the cupti collector.
        width: 8
        unit: percentunit
        lines: [['GPU {{gpu}}', 'per(gpu_sm_active_seconds_total, gpu_activity_observed_seconds_total){<gpu>}']]
      - title: Tensor cores active
        about: Time in which the tensor cores worked. It needs Hopper or later, or the cupti collector.
        width: 8
        unit: percentunit
        lines: [['GPU {{gpu}}', 'per(gpu_tensor_active_seconds_total, gpu_activity_observed_seconds_total){<gpu>}']]
      - title: DRAM active
        about: Time in which device memory moved data. A high value with low SM work means that memory is the limit.
        width: 8
        unit: percentunit
        lines: [['GPU {{gpu}}', 'per(gpu_dram_active_seconds_total, gpu_activity_observed_seconds_total){<gpu>}']]
      - title: Occupancy
        about: Resident warps as a share of the most possible. Fast matrix kernels often have little.
        width: 8
        unit: percentunit
        lines: [['GPU {{gpu}}', 'per(gpu_sm_occupancy_seconds_total, gpu_activity_observed_seconds_total){<gpu>}']]
      - title: Floating-point pipes
        about: Time in which each pipe worked, averaged over the chosen GPUs.
        width: 8
        unit: percentunit
        lines:
          - [FP64, 'avg(per(gpu_fp64_active_seconds_total, gpu_activity_observed_seconds_total){<gpu>})']
          - [FP32, 'avg(per(gpu_fp32_active_seconds_total, gpu_activity_observed_seconds_total){<gpu>})']
          - [FP16, 'avg(per(gpu_fp16_active_seconds_total, gpu_activity_observed_seconds_total){<gpu>})']

  - title: Who uses what?
    panels:
      - title: Workloads
        about: Each workload's own share of each GPU or MIG instance. Unattributed is what no known workload accounts for.
        width: 24
        top: 500
        by: [workload, kind, user, gpu, gpu_instance]
        columns:
          - {name: Memory, unit: bytes, sum: 'gpu_workload_memory_bytes{<gpu>}'}
          - {name: Peak in a minute, unit: bytes, sum: 'gpu_workload_memory_peak_bytes{<gpu>}'}
          - {name: Busy, unit: percentunit, sum: 'gpu_workload_busy_ratio{<gpu>}'}
          - {name: Allocated, unit: percentunit, sum: 'gpu_workload_allocated_ratio{<gpu>}'}
          - {name: Processes, sum: 'gpu_workload_processes{<gpu>}'}
      - title: GPUs kept busy, by workload
        about: Five-minute means, stacked. A MIG instance counts by its slices, so the stack never passes the number of GPUs.
        stack: true
        lines: [['{{workload}}', 'sum by (workload) (workload_gpu:busy:rate5m{<gpu>})']]
      - title: Memory by workload
        about: Device memory held on the chosen GPUs, stacked.
        unit: bytes
        stack: true
        lines: [['{{workload}}', 'sum by (workload) (gpu_workload_memory_bytes{<gpu>})']]
      - title: Memory used
        about: The peak of each minute, as a share of what can be allocated. Frameworks take nearly all on purpose. A GPU that shares the host's memory has no figure.
        width: 8
        unit: percentunit
        lines: [['GPU {{gpu}}', 'gpu_memory_used_peak_bytes{<gpu>} / (gpu_memory_used_bytes{<gpu>} + gpu_memory_free_bytes{<gpu>})']]
      - title: MIG memory used
        about: The peak of each minute, as a share of each MIG instance's memory.
        width: 8
        unit: percentunit
        lines: [['GPU {{gpu}} instance {{gpu_instance}}', 'gpu_mig_memory_used_peak_bytes{<gpu>} / gpu_mig_memory_total_bytes{<gpu>}']]
      - title: MIG SM active
        about: Each MIG instance's activity, as a share of the instance. It needs Hopper or later.
        width: 8
        unit: percentunit
        lines: [['GPU {{gpu}} instance {{gpu_instance}}', 'per(gpu_mig_sm_active_seconds_total, gpu_mig_activity_observed_seconds_total){<gpu>}']]

  - title: Why is it throttled?
    panels:
      - title: Time throttled
        about: The share of time that each reason held the clocks down. power_cap is normal under load; those that start with hw are not.
        unit: percentunit
        lines: [['GPU {{gpu}} {{reason}}', 'clamp_max(rate(gpu_throttle_seconds_total{<gpu>}[$__rate_interval]) > 0, 1)']]
        empty: None reported
      - title: SM clock
        about: The clock as a share of its maximum. An idle GPU lowers it by design.
        unit: percentunit
        lines: [['GPU {{gpu}}', 'gpu_clock_hertz{<gpu>, clock="sm"} / gpu_clock_max_hertz{<gpu>, clock="sm"}']]
      - title: Power
        about: Power drawn, against the lowest enforced limit and the default limit of the chosen GPUs.
        unit: watt
        lines:
          - ['GPU {{gpu}}', 'gpu_power_watts{<gpu>}']
          - [enforced limit, 'min(gpu_power_limit_watts{<gpu>})']
          - [default limit, 'min(gpu_power_default_limit_watts{<gpu>})']
      - title: Temperature
        about: The die and its memory, against the point where the hardware slows down.
        unit: celsius
        lines:
          - ['GPU {{gpu}}', 'gpu_temperature_celsius{<gpu>}']
          - ['GPU {{gpu}} memory', 'gpu_memory_temperature_celsius{<gpu>}']
          - [slowdown, 'min(gpu_temperature_threshold_celsius{<gpu>, threshold="slowdown"})']

  - title: Links and memory errors
    panels:
      - title: Links
        about: PCIe slows when the GPU is idle, and a card without a bridge has every NVLink down. Neither is a fault.
        width: 24
        by: [gpu]
        columns:
          - {name: PCIe lanes, max: 'gpu_pcie_link_width_lanes{<gpu>}'}
          - {name: Most lanes, max: 'gpu_pcie_link_max_width_lanes{<gpu>}'}
          - {name: PCIe generation, max: 'gpu_pcie_link_generation{<gpu>}'}
          - {name: Highest generation, max: 'gpu_pcie_link_max_generation{<gpu>}'}
          - {name: NVLinks up, sum: 'gpu_nvlink_link_up{<gpu>}'}
          - {name: NVLinks, count: 'gpu_nvlink_link_up{<gpu>}'}
          - {name: Fabric ready, max: 'gpu_fabric_state_info{<gpu>, state="ready"} or 0 * gpu_fabric_state_info{<gpu>, state!="unknown"}'}
      - title: PCIe traffic
        about: Data sent and received by each GPU. It needs Hopper or later, or the cupti collector.
        unit: Bps
        lines:
          - ['GPU {{gpu}} sent', 'per(gpu_pcie_transmit_bytes_total, gpu_activity_observed_seconds_total){<gpu>}']
          - ['GPU {{gpu}} received', 'per(gpu_pcie_receive_bytes_total, gpu_activity_observed_seconds_total){<gpu>}']
      - title: NVLink traffic
        about: Data sent and received over all of each GPU's links.
        unit: Bps
        lines:
          - ['GPU {{gpu}} sent', 'sum by (gpu) (rate(gpu_nvlink_link_transmit_bytes_total{<gpu>}[$__rate_interval]))']
          - ['GPU {{gpu}} received', 'sum by (gpu) (rate(gpu_nvlink_link_receive_bytes_total{<gpu>}[$__rate_interval]))']
      - title: Link errors
        about: PCIe replays and NVLink errors each second. A steady rate points to a riser, bridge or connector.
        unit: cps
        lines:
          - ['GPU {{gpu}} PCIe', 'rate(gpu_pcie_replays_total{<gpu>}[$__rate_interval])']
          - ['GPU {{gpu}} NVLink', 'sum by (gpu) (rate(gpu_nvlink_link_errors_total{<gpu>}[$__rate_interval]))']
      - title: Memory errors
        about: ECC errors over each card's life. The slope matters more than the level.
        lines: [['GPU {{gpu}} {{error}}', 'gpu_ecc_aggregate_errors_total{<gpu>}']]

  - title: Hardware counters (needs --collector.cupti)
    collapsed: true
    panels:
      - title: DRAM traffic
        about: Data read from and written to device memory. Near the card's rated bandwidth, memory is the limit.
        width: 8
        unit: Bps
        lines:
          - ['GPU {{gpu}} read', 'per(gpu_dram_read_bytes_total, gpu_cupti_observed_seconds_total){<gpu>}']
          - ['GPU {{gpu}} written', 'per(gpu_dram_written_bytes_total, gpu_cupti_observed_seconds_total){<gpu>}']
      - title: Instructions per cycle
        about: Warp instructions per active cycle of a multiprocessor, out of 4. A low value means that warps wait, or that tensor cores do the work.
        width: 8
        lines: [['GPU {{gpu}}', 'per(gpu_sm_instructions_total, gpu_sm_active_cycles_total){<gpu>}']]
      - title: Cache misses per lookup
        about: Lower is better. Scattered reads can take L2 over 100%, since a lookup can miss a neighbouring sector too. Some chips and CUPTI versions lack one or both.
        width: 8
        unit: percentunit
        lines:
          - ['GPU {{gpu}} L1', '1 / (1 + per(gpu_l1_cache_hits_total, gpu_l1_cache_misses_total){<gpu>})']
          - ['GPU {{gpu}} L2', 'per(gpu_l2_cache_misses_total, gpu_l2_cache_lookups_total){<gpu>}']

  - title: The exporter
    panels:
      - title: Collectors that are not ok
        about: Why a panel above is empty. Unsupported means that there is nothing to read here, and nothing wrong.
        width: 8
        by: [collector, state, reason]
        list: warpgauge_collector_state{<node>, state!="ok"}
      - title: Absent readings
        about: Each metric that the chosen GPUs lack, with the reason.
        width: 8
        by: [metric, reason]
        list: warpgauge_reading_absent{<gpu>}
      - title: Collector time
        about: The share of a second that each collector takes, summed over GPUs.
        width: 8
        unit: percentunit
        stack: true
        lines: [['{{collector}}', 'rate(warpgauge_collector_wall_seconds_total{<node>}[$__rate_interval])']]

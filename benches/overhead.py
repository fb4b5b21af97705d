#!/usr/bin/env python3
"""What the agent and the daemon cost a program. Needs a GPU, nvcc and PyTorch.

For each workload, several sets of processes are started, with one process for each way of running.
They take turns on the GPU in shuffled order. A process's figure is its mean over the rounds, and
ratios are taken within a set, since processes differ more than rounds do.
"""

import argparse
import json
import math
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent.parent / "tests/programs"
# Student's t for a two-sided 95% interval, by the least number of pairs.
T95 = {2: 12.7, 4: 3.18, 6: 2.57, 8: 2.36, 10: 2.26, 12: 2.20, 16: 2.13, 30: 2.05}
PIPES = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
# The longest that a sampled process waits for a window. It costs nothing before its first.
FIRST_WINDOW_SECONDS = 7.5


def build(folder):
    kernels, tracer = f"{folder}/kernels", f"{folder}/bare_tracer.so"
    builds = [
        ["-arch=native", "-o", kernels, PROGRAMS / "kernels.cu"],
        ["-O2", "-shared", "-Xcompiler=-fPIC", "-o", tracer, PROGRAMS / "bare_tracer.c", "-lcupti"],
    ]
    if any([process.wait() for process in [subprocess.Popen(["nvcc", *it]) for it in builds]]):
        sys.exit("nvcc failed")
    return kernels, tracer


class Daemon:
    def __init__(self, warpgauge):
        flags = ["--web.listen-address=127.0.0.1:0", "--log.format=json"]
        self.process = subprocess.Popen([warpgauge, *flags], **PIPES)
        entries = map(json.loads, self.process.stderr)
        self.address = next(entry["address"] for entry in entries if entry["message"] == "listening")

    def scrape(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return direct.open(f"http://{self.address}/metrics").read().decode()

    def agents(self, mode):
        counts = re.findall(rf'^gpu_agent_processes{{.*mode="{mode}"}} (\d+)', self.scrape(), re.M)
        return sum(map(int, counts))


def time_turns(processes):
    for process in processes:
        print(file=process.stdin, flush=True)
    return [float(process.stdout.readline()) for process in processes]


def change(tops, bottoms):
    logs = [math.log(top / bottom) for top, bottom in zip(tops, bottoms)]
    mean = statistics.mean(logs)
    t = T95[max(pairs for pairs in T95 if pairs <= len(logs))]
    margin = t * statistics.stdev(logs) / math.sqrt(len(logs))
    percents = [100 * math.expm1(log) for log in (mean, mean - margin, mean + margin)]
    return "{:+.2f}% ({:+.2f} to {:+.2f})".format(*percents)


def compare(command, ways, daemon, options):
    """Gives each way's mean seconds, by set."""
    start = lambda way: [subprocess.Popen(way + command, **PIPES) for _ in range(options.sets)]
    processes = {name: start(way) for name, way in ways.items()}
    times = {process: [] for same in processes.values() for process in same}
    time_turns(times)
    warm = time.time() + FIRST_WINDOW_SECONDS
    while time.time() < warm:
        time_turns(processes["sampled"])
    for _ in range(options.rounds):
        for one_set in zip(*processes.values()):
            for process in random.sample(one_set, len(one_set)):
                times[process] += time_turns([process])
    if min(map(daemon.agents, ["dormant", "sampled"])) < options.sets:
        sys.exit("not every agent was connected and able to trace")
    for process in times:
        process.stdin.close()
    for bare, ours in zip(processes["bare"], processes["run"]):
        report, count = ours.stderr.read(), bare.stderr.read()
        if "\nKernels\n" not in report or "\nNotes\n" in report or "bare tracer: 0 " in count:
            sys.exit(f"the trace was not complete:\n{report}\n{count}")
    if any([process.wait() for process in times]):
        sys.exit("a workload failed")
    return {name: [statistics.mean(times[it]) for it in same] for name, same in processes.items()}


def beside_daemon(command, daemon, seconds):
    """One process, with the daemon stopped in every other turn. It catches up in the others, so
    this overstates its cost."""
    program = subprocess.Popen(command, **PIPES)
    times = {signal.SIGCONT: [], signal.SIGSTOP: []}
    time_turns([program])
    end, next_scrape = time.time() + seconds, 0
    while time.time() < end:
        for state in random.sample(list(times), 2):
            daemon.process.send_signal(state)
            print(file=program.stdin, flush=True)
            if state == signal.SIGCONT and time.time() > next_scrape:
                next_scrape = time.time() + 1
                daemon.scrape()
            times[state].append(float(program.stdout.readline()))
    daemon.process.send_signal(signal.SIGCONT)
    program.communicate()
    return f"{change(*times.values())} in {len(times[signal.SIGSTOP])} pairs"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warpgauge", type=os.path.abspath)
    parser.add_argument("--sets", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", nargs="*", default=["launches", "graph", "training"])
    parser.add_argument("--daemon-seconds", type=int, default=30)
    options = parser.parse_args()
    random.seed(7)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WARPGAUGE_RUNTIME_DIR"] = folder
        os.environ["WARPGAUGE_AGENT_SOCKET"] = f"{folder}/agents/agent.sock"
        daemon = Daemon(options.warpgauge)
        try:
            measure(folder, daemon, options)
        finally:
            daemon.process.kill()


def measure(folder, daemon, options):
    kernels, tracer = build(folder)
    agent = subprocess.check_output([options.warpgauge, "install-agent", folder], text=True).strip()
    inject = lambda library, *more: ["env", f"CUDA_INJECTION64_PATH={library}", *more]
    ways = {
        "untraced": [],
        "dormant": inject(agent),
        "sampled": inject(agent, "WARPGAUGE_AGENT_MODE=sampled"),
        "bare": inject(tracer),
        "run": [options.warpgauge, "run", "--"],
    }
    workloads = {
        "launches": [kernels, "launches", "40000"],
        "graph": [kernels, "graph", "400"],
        "training": [sys.executable, str(PROGRAMS / "torch_cases.py"), "training"],
    }
    if options.daemon_seconds:
        cost = beside_daemon(workloads["launches"], daemon, options.daemon_seconds)
        print(f"The launch loop beside the daemon: {cost}", flush=True)
    print("| Workload | Untraced | dormant | sampled | Bare tracer | run | run against bare |")
    print("|---|---|---|---|---|---|---|")
    for name in options.only:
        untraced, *others = (times := compare(workloads[name], ways, daemon, options)).values()
        cells = [change(way, untraced) for way in others] + [change(times["run"], times["bare"])]
        print(f"| {name} | {statistics.mean(untraced) * 1e6:.1f} us | {' | '.join(cells)} |", flush=True)


main()

#!/usr/bin/env python3
"""What counting costs each StarPU task. Takes the warpgauge binary, and needs libstarpu-dev.

The main thread submits 10,000 empty tasks, and then one worker runs them. The three kinds of process
take turns in shuffled order, and differences are taken within a round.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "tests/programs/starpu_tasks.c"
TASKS, ROUNDS = 100_000, 30
# Student's t for a two-sided 95% interval over that many rounds.
T95 = 2.05


def nanoseconds(command, folder):
    settings = dict(STARPU_HOME=folder, STARPU_NCPU="1", STARPU_NOPENCL="0", STARPU_NCUDA="0")
    # Or only the plain process gives its heap back after each batch, and pays to get it again.
    settings["MALLOC_TRIM_THRESHOLD_"] = str(1 << 30)
    ran = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=True)
    return float(ran.stdout.split()[-1]) * 1e9


with tempfile.TemporaryDirectory() as folder:
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "libstarpu"], text=True)
    subprocess.run(["cc", "-O2", SOURCE, "-o", f"{folder}/tasks", *flags.split()], check=True)
    plain = [f"{folder}/tasks", "empty", str(TASKS)]
    commands = {
        "plain": plain,
        "STARPU_PROFILING=1": ["env", "STARPU_PROFILING=1", *plain],
        "warpgauge run": [sys.argv[1], "run", *plain],
    }
    times = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name in random.sample(list(commands), len(commands)):
            times[name].append(nanoseconds(commands[name], folder))

base = times.pop("plain")
print(f"plain: {statistics.mean(base):.0f} ns a task")
for name, own in times.items():
    more = [with_it - without for with_it, without in zip(own, base)]
    mean, margin = statistics.mean(more), T95 * statistics.stdev(more) / ROUNDS**0.5
    print(f"{name}: {mean:+.0f} ns ({mean - margin:.0f} to {mean + margin:.0f})")

"""PyTorch workloads for the agent. Usage: torch_cases.py CASE"""

import hashlib
import multiprocessing
import os
import select
import sys
import time

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
import torch


def show(name, *tensors):
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    print(name, digest.hexdigest(), flush=True)


def results():
    """Prints a hash of what each way of using the GPU computes."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 256)]
    model = torch.nn.Sequential(*layers).cuda()
    data = torch.randn(512, 256)

    def train(batches):
        for batch in batches:
            model.zero_grad()
            model(batch.cuda()).square().mean().backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.1 * parameter.grad

    train(data.split(32))
    show("eager", *model.parameters())

    state, graph = data.cuda(), torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        state.copy_(model(state).cos())
    for _ in range(50):
        graph.replay()
    show("graph", state)

    parts = []
    for part in state.split(128):
        with torch.cuda.stream(torch.cuda.Stream()):
            parts.append((part @ part.T).erf())
    torch.cuda.synchronize()
    show("streams", *parts)

    train(torch.utils.data.DataLoader(data, 32, num_workers=2, multiprocessing_context="fork"))
    show("loader", *model.parameters())


def profiled(count):
    """Prints how many of `count` kernels torch.profiler sees with a plausible length."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(count):
            torch.cuda._sleep(200_000)
        torch.cuda.synchronize()
    seen = [event.device_time for event in profile.events() if "spin_kernel" in event.name]
    print(sum(50 < microseconds < 50_000 for microseconds in seen))


def profiler():
    x = torch.ones(1024, device="cuda")
    for _ in range(100):
        x.sin_()
    torch.cuda.synchronize()
    profiled(300)
    profiled(200)


def profiler_when_told():
    """Works until a line comes on stdin, for an agent that takes CUPTI at a moment of its own."""
    x = torch.ones(1024, device="cuda").sin_()
    print("running", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        x.sin_()
    profiler()


def profiler_first():
    profiled(300)


def sines(count):
    x = torch.ones(1024, device="cuda")
    for _ in range(count):
        x.sin_()
    torch.cuda.synchronize()


def children():
    """The parent never initialises CUDA. Its forked children leave through os._exit."""
    started = [multiprocessing.get_context("fork").Process(target=sines, args=[n]) for n in (70, 30)]
    for child in started:
        child.start()
    for child in started:
        child.join()
    sys.exit(any(child.exitcode for child in started))


def rank():
    sines(10 * (int(os.environ["RANK"]) + 1))


def training():
    """Prints the mean seconds of a step of a 6-layer transformer."""
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(16, 128, 512, device="cuda")

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    # A line on stdin asks for one timing, so that several processes can take turns.
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(20):
            step()
        torch.cuda.synchronize()
        print((time.perf_counter() - start) / 20, flush=True)


globals()[sys.argv[1]]()

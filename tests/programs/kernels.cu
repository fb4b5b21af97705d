// CUDA workloads with known answers, for the agent. Usage: kernels CASE [COUNT]
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include <poll.h>

#define CHECK(call)                                                 \
    if (cudaError_t error = (call)) {                               \
        fprintf(stderr, "%s: %s\n", #call, cudaGetErrorName(error)); \
        exit(1);                                                    \
    }

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void spin(unsigned long long length) {
    for (auto start = nanoseconds(); nanoseconds() - start < length;) {}
}

template <int STEP> __global__ void tick(int *counter) { *counter += STEP; }

__global__ void chase(const unsigned *next, unsigned mask, unsigned *out) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    for (int step = 0; step < 200; step++) at = (next[at] + at * 1664525u + 1013904223u) & mask;  // waits for memory
    out[threadIdx.x] = at;
}

__global__ void grind(double x, double *out) {
    double a = x, b = x + 1, c = x + 2, d = x + threadIdx.x;
    for (int step = 0; step < 20000; step++) a = a * x + 1, b = b * x + 1, c = c * x + 1, d = d * x + 1;  // waits for arithmetic
    out[threadIdx.x] = a + b + c + d;
}

template <class T> T *zeroed(size_t count) {
    T *memory;
    CHECK(cudaMalloc(&memory, count * sizeof(T)));
    CHECK(cudaMemset(memory, 0, count * sizeof(T)));
    return memory;
}

cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    return stream;
}

cudaGraphExec_t graph_of_ticks(int nodes, int *counter, cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int node = 0; node < nodes; node++) tick<2><<<1, 1, 0, stream>>>(counter);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    return executable;
}

// For each line on stdin, prints the mean seconds of `count` calls.
template <class F> void time_each(int count, F call) {
    while (getchar() == '\n') {
        auto start = std::chrono::steady_clock::now();
        for (int done = 0; done < count; done++) call();
        CHECK(cudaDeviceSynchronize());
        std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        printf("%.9g\n", taken.count() / count);
        fflush(stdout);
    }
}

// Two streams spin side by side for 5 ms; then 8 plain launches, a graph of 4 nodes three times,
// and a copy of 1 MiB each way.
void mixed() {
    const size_t MIB = 1 << 20;
    int *counter = zeroed<int>(MIB / 2);
    int *host = (int *)calloc(1, MIB);
    cudaStream_t first = new_stream(), second = new_stream();
    spin<<<1, 1, 0, first>>>(5000000);
    spin<<<1, 1, 0, second>>>(5000000);
    CHECK(cudaMemcpy(counter, host, MIB, cudaMemcpyHostToDevice));
    for (int launch = 0; launch < 8; launch++) tick<1><<<1, 1, 0, first>>>(counter);
    cudaGraphExec_t graph = graph_of_ticks(4, counter, first);
    for (int launch = 0; launch < 3; launch++) CHECK(cudaGraphLaunch(graph, first));
    CHECK(cudaMemcpy(counter + MIB / 4, counter, MIB, cudaMemcpyDeviceToDevice));
    CHECK(cudaMemcpy(host, counter + MIB / 4, MIB, cudaMemcpyDeviceToHost));
    printf("%d\n", *host);
}

// Prints a line after the first call, and goes on until stdin ends.
template <class F> void until_told(F call) {
    call();
    printf("running\n");
    fflush(stdout);
    for (pollfd input = {0, POLLIN}; poll(&input, 1, 0) == 0;) call();
}

// Launches an old graph, a newly captured one and plain kernels, and checks what they computed.
void replay() {
    cudaStream_t stream = new_stream();
    int *counter = zeroed<int>(1), counted;
    cudaGraphExec_t old = graph_of_ticks(200, counter, stream);
    long long launched = 0;
    until_told([&] {
        CHECK(cudaMemsetAsync(counter, 0, sizeof *counter, stream));
        cudaGraphExec_t fresh = graph_of_ticks(200, counter, stream);
        for (int round = 0; round < 20; round++) {
            CHECK(cudaGraphLaunch(old, stream));
            CHECK(cudaGraphLaunch(fresh, stream));
            tick<1><<<1, 1, 0, stream>>>(counter);
        }
        CHECK(cudaMemcpy(&counted, counter, sizeof counted, cudaMemcpyDeviceToHost));
        CHECK(cudaGraphExecDestroy(fresh));
        if (counted != 20 * 801) exit(3);
        launched += 20 * 401;
    });
    printf("%lld\n", launched);
}

void stalls(int count) {
    const unsigned WORDS = 1 << 28;
    static unsigned *next = zeroed<unsigned>(WORDS), *ends = zeroed<unsigned>(256);
    static double *sums = zeroed<double>(256);
    for (int launch = 0; launch < count; launch++) {
        chase<<<264, 256>>>(next, WORDS - 1, ends);
        grind<<<1056, 256>>>(0.5, sums);
    }
}

void stalls_on_two_threads() {
    std::atomic<bool> is_over{false};
    std::thread other([&] {
        cudaStream_t stream = new_stream();
        for (int *counter = zeroed<int>(1); !is_over;) {
            for (int launch = 0; launch < 100; launch++) tick<1><<<1, 1, 0, stream>>>(counter);
            CHECK(cudaStreamSynchronize(stream));
        }
    });
    until_told([] {
        stalls(4);
        CHECK(cudaDeviceSynchronize());
    });
    is_over = true;
    other.join();
}

int main(int argc, char **argv) {
    std::string which = argc > 1 ? argv[1] : "";
    int count = argc > 2 ? atoi(argv[2]) : 1;
    if (which == "spin") {
        for (int launch = 1; launch <= count; launch++) {
            spin<<<1, 1>>>(1000000);
            if (launch % 500 == 0) CHECK(cudaDeviceSynchronize());
        }
    } else if (which == "mixed") {
        mixed();
    } else if (which == "stalls") {
        stalls(count);
    } else if (which == "stalls-then-reset") {
        stalls(count);
        CHECK(cudaDeviceSynchronize());
        CHECK(cudaDeviceReset());
        return 0;
    } else if (which == "stalls-until-told") {
        stalls_on_two_threads();
    } else if (which == "replay") {
        replay();
    } else if (which == "launches") {
        int *counter = zeroed<int>(1);
        time_each(count, [&] { tick<1><<<1, 1>>>(counter); });
    } else if (which == "graph") {
        cudaStream_t stream = new_stream();
        int *counter = zeroed<int>(1);
        cudaGraphExec_t graph = graph_of_ticks(200, counter, stream);
        time_each(count, [&] { CHECK(cudaGraphLaunch(graph, stream)); });
        CHECK(cudaMemcpy(&count, counter, sizeof count, cudaMemcpyDeviceToHost));
        printf("%d\n", count);
    } else {
        return 2;
    }
    CHECK(cudaDeviceSynchronize());
}

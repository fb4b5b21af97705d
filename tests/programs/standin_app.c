// A CUDA program for the stand-in libraries. It does what its arguments say, in order.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int cuInit(unsigned);
// Weak, for the build that is not linked with CUPTI.
#define CUPTI __attribute__((weak))
CUPTI int cuptiSubscribe(void **, void *, void *);
CUPTI int cuptiActivityRegisterCallbacks(void *, void *);
CUPTI int cuptiActivityEnable(uint32_t);
CUPTI int cuptiActivityFlushAll(uint32_t);
CUPTI int cuptiActivityGetNextRecord(uint8_t *, size_t, uint8_t **);

// Its own profiler, which like PyTorch's ignores buffers that are not its own.
static uint64_t own[1 << 13];
static int seen;

static void lend(uint8_t **buffer, size_t *size, size_t *max_records) {
    *buffer = (uint8_t *)own, *size = sizeof own;
}

static void take(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t filled) {
    uint8_t *record = NULL;
    while (buffer == (uint8_t *)own && !cuptiActivityGetNextRecord(buffer, filled, &record)) seen++;
}

static void call(const char *name, int argument) {
    void *cupti = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
    if (cupti) ((void (*)(int))dlsym(cupti, name))(argument);
}

static void print_signal(int number) { dprintf(1, "%d\n", number); }

static void *touch_and_compute(void *unused) {
    size_t page = getpagesize(), size = 2000 * page;
    char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += page) memory[at] = 1;
    struct timespec used = {0};
    while (!used.tv_sec && used.tv_nsec < 50000000) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return NULL;
}

int main(int count, char **steps) {
    static int (*volatile kept)(void *, void *);
    void *handle;
    setvbuf(stdout, NULL, _IONBF, 0);
    while (*++steps) {
#define STEP(name) if (!strcmp(*steps, name))
        STEP("init") cuInit(0), call("standin_create_context", 0);
        STEP("work") call("standin_replay", 0);
        STEP("graphs") for (int i = 0; i < 300; i++) call("standin_launch_graph", 0), usleep(7000);
        STEP("build-graphs") for (int i = 0; i < 2000; i++) call("standin_create_graph_node", 0), usleep(1000);
        STEP("tracing?") call("standin_say_if_tracing", 0);
        STEP("damaged-work") call("standin_replay", 1);
        STEP("subscribe") printf("subscribed: %d\n", cuptiSubscribe(&handle, take, NULL));
        STEP("profile") cuptiActivityEnable(10), cuptiActivityRegisterCallbacks(lend, take);
        STEP("look-up") kept = dlsym(RTLD_DEFAULT, "cuptiActivityRegisterCallbacks");
        STEP("register") kept(lend, take);
        STEP("enable") cuptiActivityEnable(10);
        STEP("count") cuptiActivityFlushAll(1), printf("own profiler: %d\n", seen);
        STEP("fork") {  // The child takes the steps up to "exit" or "_exit", and the parent the rest.
            int status;
            if (!fork()) continue;
            wait(&status), printf("child: %d\n", status);
            while (!strstr(*steps, "exit")) steps++;
            continue;
        }
        STEP("reuse-descriptors") {
            closefrom(3);
            int file = open(*++steps, O_WRONLY | O_CREAT, 0600);
            for (int number = 4; number < 32; number++) dup2(file, number);
        }
        STEP("threads") {
            pthread_t threads[4];
            for (int i = 0; i < 4; i++) pthread_create(threads + i, NULL, touch_and_compute, NULL);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        }
        STEP("print-signals") for (int number = 1; number <= 40; number++) signal(number, print_signal);
        STEP("wait") printf("waiting\n"), getchar();
        STEP("exit") exit(0);
        STEP("_exit") _exit(0);
    }
}

// Stands in for libcuda.so.1: one GPU, and a cuInit that loads the injected library.
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags) {
    static atomic_flag begun = ATOMIC_FLAG_INIT;
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = !atomic_flag_test_and_set(&begun) && path ? dlopen(path, RTLD_NOW) : NULL;
    if (library) ((int (*)(void))dlsym(library, "InitializeInjection"))();
    return 0;
}

int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGetName(char *name, int room, int device) { return strncpy(name, "Stand-in", room), 0; }
int cuCtxSynchronize(void) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }

int cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    const char *digits = getenv("GPU_UUID_DIGITS");
    for (int byte = 0; byte < 16; byte++) sscanf(digits + 2 * byte, "%2hhx", uuid + byte);
    return 0;
}

// Preloaded, it makes each table that CUPTI allocates take 15 ms, so that a race in cuptiSubscribe
// which is lost once in some dozens of runs is lost in every one.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

void *__libc_calloc(size_t, size_t);

void *calloc(size_t count, size_t size) {
    Dl_info caller;
    if (size == 4 && dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libcupti"))
        usleep(15000);
    return __libc_calloc(count, size);
}

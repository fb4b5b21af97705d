// Loads the agent as cuInit does, and waits to be killed.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    void *agent = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
    int (*initialize)(void) = agent ? dlsym(agent, "InitializeInjection") : NULL;
    if (!initialize) return fprintf(stderr, "%s\n", dlerror()), 1;
    initialize();
    pause();
}

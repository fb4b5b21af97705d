// A StarPU program whose work is known. The first argument names a case in main. What it prints
// is the same in every run, except for lines that begin with "measured".
#include <errno.h>
#include <starpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// What the agent assumes of the public interface.
#define HAS_TYPE(function, type) _Static_assert(__builtin_types_compatible_p(typeof(function), type), "")
HAS_TYPE(starpu_get_version, void(int *, int *, int *));
HAS_TYPE(starpu_initialize, int(struct starpu_conf *, int *, char ***));
HAS_TYPE(starpu_worker_get_count, unsigned(void));
HAS_TYPE(starpu_worker_get_id, int(void));
HAS_TYPE(starpu_worker_get_name, void(int, char *, size_t));
HAS_TYPE(starpu_task_get_model_name, const char *(struct starpu_task *));
HAS_TYPE(starpu_task_get_name, const char *(struct starpu_task *));
_Static_assert(offsetof(struct starpu_task, handles) + sizeof(((struct starpu_task *)0)->handles) + 256
                   <= sizeof(struct starpu_task), "a task has 256 bytes whatever its number of buffers");

#define CHECK(claim) ((claim) ? (void)0 : (fprintf(stderr, "failed: %s\n", #claim), exit(1)))

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void spin(void *buffers[], void *argument) {
    for (double end = now() + 1e-3; now() < end;) {}
}

static void nothing(void *buffers[], void *argument) {}

static void await_input(void *buffers[], void *argument) {
    while (getchar() != EOF) {}
}

#define CODELET(function, ...) (&(struct starpu_codelet){.cpu_funcs = {function}, __VA_ARGS__})

static struct starpu_task *task_of(struct starpu_codelet *codelet) {
    struct starpu_task *task = starpu_task_create();
    task->cl = codelet;
    return task;
}

static void run(struct starpu_codelet *codelet, int count) {
    while (count--) CHECK(starpu_task_submit(task_of(codelet)) == 0);
    starpu_task_wait_for_all();
}

// 500 tasks of 1 ms, which the program also measures with StarPU's profiling.
static void profiled(void) {
    struct starpu_codelet *codelet = CODELET(spin, .name = "spin");
    struct starpu_task *tasks[500];
    starpu_profiling_status_set(STARPU_PROFILING_ENABLE);
    for (int i = 0; i < 500; i++) {
        tasks[i] = task_of(codelet);
        tasks[i]->destroy = 0;
        CHECK(starpu_task_submit(tasks[i]) == 0);
    }
    starpu_task_wait_for_all();
    double delay = 0, length = 0, executing = 0;
    for (int i = 0; i < 500; i++) {
        struct starpu_profiling_task_info *info = tasks[i]->profiling_info;
        delay += starpu_timing_timespec_delay_us(&info->submit_time, &info->start_time);
        length += starpu_timing_timespec_delay_us(&info->start_time, &info->end_time);
        starpu_task_destroy(tasks[i]);
    }
    // Long enough for a report, which would reset these figures if it read them.
    usleep(600000);
    int executed = 0;
    for (unsigned worker = 0; worker < starpu_worker_get_count(); worker++) {
        struct starpu_profiling_worker_info info;
        starpu_profiling_worker_get_info(worker, &info);
        executed += info.executed_tasks;
        executing += starpu_timing_timespec_to_us(&info.executing_time);
    }
    printf("executed %d\nmeasured %f %f %f\n", executed, delay / 1e6, length / 1e6, executing / 1e6);
}

static void count(void *counter) { __sync_fetch_and_add((int *)counter, 1); }

static void stop_at_seven(void *counter) {
    if (++*(int *)counter == 7) starpu_task_get_current()->regenerate = 0;
}

static void varied(void) {
    struct starpu_task *task = task_of(CODELET(nothing, .name = "kept"));
    task->destroy = 0;
    for (int round = 0; round < 4; round++) {
        if (round % 2) starpu_profiling_status_set(round == 1);
        CHECK(starpu_task_submit(task) == 0);
        starpu_task_wait_for_all();
        printf("profiling %d, info %d\n", starpu_profiling_status_get(), task->profiling_info != NULL);
    }
    starpu_task_destroy(task);

    int callbacks = 0, rounds = 0;
    struct starpu_perfmodel model = {.type = STARPU_HISTORY_BASED, .symbol = "modelled"};
    struct starpu_codelet *inserted = CODELET(nothing, .name = "inserted");
    for (int i = 0; i < 20; i++)
        CHECK(starpu_task_insert(inserted, STARPU_CALLBACK_WITH_ARG_NFREE, count, &callbacks, STARPU_NAME,
                                 "a task's own name", 0) == 0);
    starpu_task_wait_for_all();

    task = task_of(CODELET(spin, .name = "regenerated"));
    task->regenerate = 1;
    task->destroy = 0;
    task->callback_func = stop_at_seven;
    task->callback_arg = &rounds;
    CHECK(starpu_task_submit(task) == 0);
    starpu_task_wait_for_all();
    starpu_task_destroy(task);

    task = task_of(&(struct starpu_codelet){.where = STARPU_CUDA, .cuda_funcs = {nothing}, .name = "refused"});
    task->destroy = 0;
    printf("refused %d\n", starpu_task_submit(task) == -ENODEV);
    starpu_task_destroy(task);

    task = task_of(CODELET(nothing));
    task->name = "synchronous";
    task->synchronous = 1;
    CHECK(starpu_task_submit(task) == 0);
    run(NULL, 3);
    run(CODELET(nothing), 2);
    run(CODELET(nothing, .name = "\033[2J\xff"), 1);
    run(CODELET(nothing, .model = &model), 5);
    starpu_display_stats();
    printf("callbacks %d, rounds %d\n", callbacks, rounds);

    pid_t child = fork();
    if (child == 0) _exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
    starpu_shutdown();

    usleep(300000);
    CHECK(starpu_initialize(NULL, NULL, NULL) == 0);
    CHECK(starpu_init(NULL) == 0);
    starpu_shutdown();
    run(inserted, 10);
}

static void parallel(void) {
    struct starpu_codelet *codelet = CODELET(spin, .name = "parallel", .type = STARPU_SPMD, .max_parallelism = 2);
    for (int i = 0; i < 10; i++) {
        struct starpu_task *task = task_of(codelet);
        CHECK(starpu_task_submit(task) == 0);
        starpu_task_wait_for_all();
    }
}

static void names(void) {
    for (int i = 0; i < 1100; i++) {
        char name[300];
        snprintf(name, sizeof name, "%d%0200d", 1000 + i, 0);
        run(CODELET(nothing, .name = name), 1);
    }
}

// Prints the seconds that each of `total` empty tasks takes. Submitting and running take turns:
// together they fight over the queue, and then whatever slows one of them speeds up the whole.
static void empty(int total) {
    struct starpu_codelet *codelet = CODELET(nothing, .name = "empty");
    double start = now();
    for (int done = 0; done < total; done += 10000) {
        starpu_pause();
        for (int i = 0; i < 10000; i++) CHECK(starpu_task_submit(task_of(codelet)) == 0);
        starpu_resume();
        starpu_task_wait_for_all();
    }
    printf("measured %.9f\n", (now() - start) / total);
}

int main(int argc, char **argv) {
    CHECK(argc > 1 && starpu_init(NULL) == 0);
    if (!strcmp(argv[1], "profiled")) profiled();
    if (!strcmp(argv[1], "varied")) varied();
    if (!strcmp(argv[1], "parallel")) parallel();
    if (!strcmp(argv[1], "names")) names();
    if (!strcmp(argv[1], "empty")) empty(atoi(argv[2]));
    if (!strcmp(argv[1], "few")) run(CODELET(spin, .name = "spin"), 3);
    if (!strcmp(argv[1], "wait")) run(CODELET(await_input, .name = "wait"), 1);
    starpu_shutdown();
}

// Stands in for libcupti: replays the recording that RECORDING names. Like the real one it has
// one subscriber and one pair of buffer callbacks, delivers only what was asked for, and gives a
// buffer to whoever is registered when it is complete. PC sampling is forbidden.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { END_OF_BUFFER = 12, NOT_COMPATIBLE = 14, FORBIDDEN = 35, TAKEN = 39 };
enum { SERIAL_KERNEL = 3, KERNEL = 10, DRIVER = 1, RESOURCE = 3, CONTEXT = 0x100 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*lend)(uint8_t **, size_t *, size_t *);
static void (*take)(void *, uint32_t, uint8_t *, size_t, size_t);
static void (*subscriber)(void *, uint32_t, uint32_t, const void *);
static void *subscriber_data;
static uint8_t kinds[64], callbacks[4][1024], *buffer;
static size_t size, filled, dropped, record_sizes[64];
static uint8_t recording[1 << 16];
static size_t recorded;
static uint64_t *unread_graph_record;
static pthread_key_t thread_state;
static volatile int is_attached, has_table;
static uint8_t *volatile table;

__attribute__((constructor)) static void load(void) {
    FILE *file = fopen(getenv("RECORDING"), "rb");
    recorded = fread(recording, 1, sizeof recording, file);
    fclose(file);
    pthread_key_create(&thread_state, NULL);
}

int cuptiGetVersion(uint32_t *version) { return memcpy(version, recording, 4), 0; }
int cuptiGetDeviceId(void *context, uint32_t *device) { return *device = 0; }
int cuptiGetThreadIdType(uint32_t *type) { return is_attached = 1, *type = 0; }
int cuptiActivityDisable(uint32_t kind) { return kinds[kind] = 0; }
int cuptiActivityRegisterCallbacks(void *a, void *b) { return lend = a, take = b, 0; }
int cuptiUnsubscribe(void *handle) { return subscriber = NULL, 0; }

int cuptiActivityEnable(uint32_t kind) {
    return kind == SERIAL_KERNEL && kinds[KERNEL] ? NOT_COMPATIBLE : (kinds[kind] = 1, 0);
}

int cuptiGetResultString(int code, const char **name) {
    return *name = code == FORBIDDEN ? "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES" : NULL, 0;
}

int cuptiGetTimestamp(uint64_t *now) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return *now = time.tv_sec * 1000000000ull + time.tv_nsec, 0;
}

int cuptiSubscribe(void **handle, void *callback, void *data) {
    if (subscriber) return TAKEN;
    // As in the real one, the table is announced before it is there.
    is_attached = has_table = 1;
    usleep(5000);
    table = memset(callbacks, 0, sizeof callbacks);
    return subscriber = callback, subscriber_data = data, 0;
}

int cuptiEnableCallback(uint32_t on, void *handle, uint32_t domain, uint32_t id) {
    return callbacks[domain][id] = on, 0;
}

static void deliver(void) {
    if (buffer) take(NULL, 0, buffer, size, filled);
    buffer = NULL, size = filled = 0, unread_graph_record = NULL;
}

int cuptiActivityFlushAll(uint32_t forced) {
    pthread_mutex_lock(&lock);
    deliver();
    return pthread_mutex_unlock(&lock);
}

int cuptiActivityGetNextRecord(uint8_t *records, size_t length, uint8_t **at) {
    *at = *at ? *at + record_sizes[**at] : records;
    return *at < records + length ? 0 : END_OF_BUFFER;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
    return *count = __atomic_exchange_n(&dropped, 0, __ATOMIC_RELAXED), 0;
}

#define REFUSED(name) int name(void *parameters) { return FORBIDDEN; }
REFUSED(cuptiPCSamplingEnable)
REFUSED(cuptiPCSamplingDisable)
REFUSED(cuptiPCSamplingGetNumStallReasons)
REFUSED(cuptiPCSamplingGetStallReasons)
REFUSED(cuptiPCSamplingSetConfigurationAttribute)
REFUSED(cuptiPCSamplingGetData)
REFUSED(cuptiGetCubinCrc)
REFUSED(cuptiGetSassToSourceCorrelation)

static void notify(uint32_t domain, uint32_t id, const uintptr_t *data) {
    if (subscriber && callbacks[domain][id]) subscriber(subscriber_data, domain, id, data);
}

void standin_say_if_tracing(void) { printf("tracing: %d\n", kinds[KERNEL]); }
void standin_create_context(void) { notify(RESOURCE, 1, (uintptr_t[3]){CONTEXT}); }

// What the driver has CUPTI do for each node, whether or not anybody has subscribed.
void standin_create_graph_node(void) {
    if (is_attached && !pthread_getspecific(thread_state) && has_table && *table) abort();
}

static void launch(uintptr_t on_exit, uint32_t correlation) {
    notify(DRIVER, 307, (uintptr_t[9]){on_exit, [5] = CONTEXT, [8] = correlation});
}

// NULL if there is no buffer.
static uint64_t *append(const void *record, uint32_t length) {
    if (filled + length > size) {
        size_t max_records;
        deliver();
        lend(&buffer, &size, &max_records);
    }
    if (!buffer) return NULL;
    uint64_t *words = memcpy(buffer + filled, record, length);
    filled += record_sizes[*(uint8_t *)record] = length;
    return words;
}

// A graph of one kernel of 1 us, in a call that takes 3 ms. As on a real GPU, an untraced launch
// writes its end into the record of the last traced one.
void standin_launch_graph(void) {
    static uint32_t correlation;
    uintptr_t graph = 0x200, call[9] = {0, [2] = (uintptr_t)&graph, [5] = CONTEXT, [8] = ++correlation};
    notify(DRIVER, 514, call);
    pthread_mutex_lock(&lock);
    uint64_t now;
    cuptiGetTimestamp(&now);
    uint64_t record[27] = {KERNEL, 0, now, now + 1000, [11] = (uint64_t)correlation << 32,
                           [13] = (uintptr_t) "node", [19] = 1ull << 32};
    if (kinds[KERNEL]) unread_graph_record = append(record, sizeof record);
    else if (unread_graph_record) unread_graph_record[3] = now;
    pthread_mutex_unlock(&lock);
    usleep(3000);
    call[0] = 1, notify(DRIVER, 514, call);
}

// Hands out the recording as if it began in half a second. `damage` spoils its first kernels and drops some.
void standin_replay(int damage) {
    launch(0, 0);
    pthread_mutex_lock(&lock);
    uint64_t now, shift = 0;
    cuptiGetTimestamp(&now);
    for (uint8_t *at = recording + 4; at < recording + recorded;) {
        uint32_t length, name_length;
        memcpy(&length, at, 4);
        memcpy(&name_length, at + 4 + length, 4);
        uint8_t *original = at + 4, *name = original + length + 4, kind = *original;
        at = name + name_length;
        if (!kinds[kind] || !lend) continue;
        uint64_t *words = append(original, length);
        if (!words) continue;
        if (!shift) shift = now + 500000000 - words[2];
        words[2] += shift, words[3] += shift;
        if (kind != KERNEL) continue;
        words[13] = (uintptr_t)name;
        launch(1, words[11] >> 32);
        if (damage == 1) words[2] = 0, damage++;
        else if (damage == 2) words[2] = words[3] = 0, dropped += 7, damage++;
    }
    pthread_mutex_unlock(&lock);
}

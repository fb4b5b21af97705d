/* Stands in for the GPU under a real CUPTI, which it is linked to and which still lists and
 * schedules the metrics. Loaded both as libcuda.so.1 and as the CUPTI library.
 *
 * CUDA_VISIBLE_DEVICES names the GPUs and STANDIN_CHIP their chip. Files in the folder STANDIN_DIR
 * steer it while it runs: "refuse" holds a result code for taking the monitor, and "overflow" a
 * part of a metric's name that floods the buffer; "crash", "hang", "blank" and "garbage" change
 * what decoding does. It writes its PID to "holder" while it samples. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "all.h"

#define CLOCK_HZ 1.6e9

struct CUpti_PmSampling_Object {
    uint64_t period, decoded_until;
    int samples, floods;
};

struct image {
    uint32_t capacity, count;
    uint64_t start, period;
    int starts_with_first;
};

static const char *path(const char *name) {
    static char text[4096];
    snprintf(text, sizeof text, "%s/%s", getenv("STANDIN_DIR"), name);
    return text;
}

static int asked(const char *name) { return access(path(name), F_OK) == 0; }

static void scan(const char *name, const char *format, void *value) {
    FILE *file = fopen(path(name), "r");
    if (!file) return;
    fscanf(file, format, value);
    fclose(file);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

int cuInit(unsigned flags) { return 0; }

/* Each UUID takes 40 characters and a comma. They are listed backwards, as CUDA's order is not NVML's. */
int cuDeviceGetCount(int *count) {
    *count = (strlen(getenv("CUDA_VISIBLE_DEVICES")) + 1) / 41;
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    cuDeviceGetCount(device);
    *device -= ordinal + 1;
    return 0;
}

int cuDeviceGetUuid(unsigned char *uuid, int device) {
    const char *text = getenv("CUDA_VISIBLE_DEVICES") + 41 * device + strlen("GPU");
    for (int i = 0; i < 16; i++, text += 2) {
        text += *text == '-';
        sscanf(text, "%2hhx", &uuid[i]);
    }
    return 0;
}

/* The real one fails for want of a driver, but has loaded its chip descriptions by then. */
CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params *p) {
    void *real = dlopen(REAL_CUPTI, RTLD_NOW);
    ((typeof(&cuptiProfilerInitialize))dlsym(real, "cuptiProfilerInitialize"))(p);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params *p) {
    p->pChipName = getenv("STANDIN_CHIP");
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterAvailability(CUpti_PmSampling_GetCounterAvailability_Params *p) {
    int code = CUPTI_SUCCESS;
    scan("refuse", "%d", &code);
    return code;
}

CUptiResult cuptiPmSamplingEnable(CUpti_PmSampling_Enable_Params *p) {
    p->pPmSamplingObject = calloc(1, sizeof *p->pPmSamplingObject);
    FILE *holder = fopen(path("holder"), "w");
    fprintf(holder, "%d", getpid());
    fclose(holder);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingSetConfig(CUpti_PmSampling_SetConfig_Params *p) {
    const char *chip = getenv("STANDIN_CHIP");
    int by_time = p->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL;
    if (by_time && (!strncmp(chip, "TU", 2) || !strcmp(chip, "GA100"))) return CUPTI_ERROR_NOT_SUPPORTED;
    p->pPmSamplingObject->period = p->samplingInterval * (by_time ? 1 : 1e9 / CLOCK_HZ);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingStart(CUpti_PmSampling_Start_Params *p) {
    p->pPmSamplingObject->decoded_until = now();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingStop(CUpti_PmSampling_Stop_Params *p) { return CUPTI_SUCCESS; }

CUptiResult cuptiPmSamplingDisable(CUpti_PmSampling_Disable_Params *p) {
    free(p->pPmSamplingObject);
    unlink(path("holder"));
    return CUPTI_SUCCESS;
}

/* The image takes a spare byte per sample, so that its size tells its capacity. */
CUptiResult cuptiPmSamplingGetCounterDataSize(CUpti_PmSampling_GetCounterDataSize_Params *p) {
    char part[100] = "";
    scan("overflow", "%99s", part);
    for (size_t i = 0; *part && i < p->numMetrics; i++)
        p->pPmSamplingObject->floods |= strstr(p->pMetricNames[i], part) != NULL;
    p->counterDataSize = sizeof(struct image) + p->maxSamples;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingCounterDataImageInitialize(CUpti_PmSampling_CounterDataImage_Initialize_Params *p) {
    *(struct image *)p->pCounterData = (struct image){.capacity = p->counterDataSize - sizeof(struct image)};
    return CUPTI_SUCCESS;
}

/* As on an H100, samples that do not fit the image are lost. */
CUptiResult cuptiPmSamplingDecodeData(CUpti_PmSampling_DecodeData_Params *p) {
    if (asked("crash")) raise(SIGKILL);
    while (asked("hang")) pause();
    struct CUpti_PmSampling_Object *gpu = p->pPmSamplingObject;
    if (gpu->floods) return CUPTI_ERROR_OUT_OF_MEMORY;
    struct image *image = (void *)p->pCounterDataImage;
    uint64_t count = (now() - gpu->decoded_until) / gpu->period;
    image->count = count < image->capacity ? count : image->capacity;
    image->start = gpu->decoded_until;
    image->period = gpu->period;
    image->starts_with_first = gpu->samples == 0;
    gpu->decoded_until += count * gpu->period;
    gpu->samples += count;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataInfo(CUpti_PmSampling_GetCounterDataInfo_Params *p) {
    p->numCompletedSamples = ((struct image *)p->pCounterDataImage)->count;
    return CUPTI_SUCCESS;
}

/* As on an H100, the first sample starts too early. */
CUptiResult cuptiPmSamplingCounterDataGetSampleInfo(CUpti_PmSampling_CounterData_GetSampleInfo_Params *p) {
    const struct image *image = (void *)p->pCounterDataImage;
    p->endTimestamp = image->start + (p->sampleIndex + 1) * image->period;
    int is_first = image->starts_with_first && p->sampleIndex == 0;
    p->startTimestamp = p->endTimestamp - image->period * (is_first ? 9 : 1);
    return CUPTI_SUCCESS;
}

/* A steady load: the first entry that is part of a metric's name gives its level, or its count per second. */
static const struct { const char *part; double value; } LOAD[] = {
    {"sm__cycles_active.sum", 1e11},   {"sm__cycles_active", 80},    {"sm__pipe_", 60},
    {"read_throughput", 20},           {"write_throughput", 10},     {"warps_active", 25},
    {"pcie__read_bytes", 4e9},         {"pcie__write_bytes", 1e9},   {"_read.sum", 6e11},
    {"_write.sum", 3e11},              {"sm__inst_executed", 1.5e11}, {"hit_rate", 0.75},
    {"lts__t_sectors", 4e10},          {"lookup_hit", 2e10},         {"lookup_miss", 5e9},
    {"", 40},
};

CUptiResult cuptiProfilerHostEvaluateToGpuValues(CUpti_Profiler_Host_EvaluateToGpuValues_Params *p) {
    double seconds = ((struct image *)p->pCounterDataImage)->period / 1e9;
    double scale = asked("blank") ? 0 : asked("garbage") ? 1e12 : 1;
    for (size_t i = 0; i < p->numMetrics; i++) {
        const char *name = p->ppMetricNames[i];
        int entry = 0;
        while (!strstr(name, LOAD[entry].part)) entry++;
        int is_count = !strcmp(strrchr(name, '.'), ".sum");
        p->pMetricValues[i] = scale * LOAD[entry].value * (is_count ? seconds : 1);
        if (strstr(name, "hit_rate") && asked("odd-hit-rate")) p->pMetricValues[i] = 7;
    }
    return CUPTI_SUCCESS;
}

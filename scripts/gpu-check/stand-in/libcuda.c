// Stands in for NVIDIA's libcuda.so.1 where there is no GPU, as far as `accelbus test-card` uses it.
//
// Its cards are files in the library's own folder, which `nvidia-smi` here describes. As under the real driver,
// a process sees the cards whose devices it can open, numbered from 0, and CUDA_VISIBLE_DEVICES picks among those.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CARDS = 10, OUT_OF_MEMORY = 2, NO_DEVICE = 100 };

static int visible[MOST_CARDS], count, current;

static const char *path(const char *name, int number) {
    static char text[4096];
    Dl_info library;
    dladdr((void *)path, &library);
    snprintf(text, sizeof text, "%s/%s%d", dirname(strdupa(library.dli_fname)), name, number);
    return text;
}

static int is_fenced(int card) {
    int device = open(path("nvidia", card), O_RDONLY);
    return device < 0 ? errno == EPERM : close(device);
}

int cuInit(unsigned flags) {
    int reachable[MOST_CARDS], found = 0;
    for (int card = 0; card < MOST_CARDS; card++)
        if (access(path("card-", card), F_OK) == 0 && !is_fenced(card)) reachable[found++] = card;
    char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    for (int place = 0; place < found; place++) {
        char index[] = {'0' + place, 0}, uuid[41];
        sprintf(uuid, "GPU-00000000-0000-0000-0000-00000000000%d", reachable[place]);
        if (!wanted || strstr(wanted, strstr(wanted, "GPU-") ? uuid : index)) visible[count++] = reachable[place];
    }
    return count ? 0 : NO_DEVICE;
}

int cuGetErrorName(int status, const char **name) {
    *name = status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_OUT_OF_MEMORY";
    return 0;
}

int cuDeviceGetCount(int *cards) { return *cards = count, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = visible[ordinal], 0; }
int cuDeviceGetUuid_v2(uint8_t *uuid, int device) { return memset(uuid, 0, 16), uuid[15] = device, 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return current = device, 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuCtxSynchronize(void) { return 0; }
int cuModuleLoadData(void **module, const char *image) { return 0; }
int cuModuleGetFunction(void **function, void *module, const char *name) { return 0; }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes) { return memcpy(to, (void *)from, bytes), 0; }

// The process stays in `nvidia-smi`'s list until it ends.
int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    FILE *users = fopen(path("users-", current), "a");
    if (users) fprintf(users, "%d\n", getpid()), fclose(users);
    return (*address = (uint64_t)malloc(bytes)) ? 0 : OUT_OF_MEMORY;
}

// It does what the one kernel does. A card with a file `broken-N` gets one number wrong.
int cuLaunchKernel(void *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned block_y,
                   unsigned block_z, unsigned shared, void *stream, uint32_t ***parameters, void **extra) {
    uint32_t *words = *parameters[0];
    for (uint32_t index = 0; index < blocks * threads; index++) words[index] = index * index;
    words[7] += access(path("broken-", current), F_OK) == 0;
    return 0;
}

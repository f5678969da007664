/* Stands before the real Vulkan loader. It remembers the last submit, so that `bare_call` can repeat that with
 * no runtime around it. While NO_WORK is set, submits run nothing, and a call takes only the host's time. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct {
  uint32_t kind;
  const void* next;
  uint32_t wait_count;
  const void *waits, *stages;
  uint32_t command_count;
  void* const* commands;
  uint32_t signal_count;
  const void* signals;
} SubmitInfo;

static int (*real_QueueSubmit)(void*, uint32_t, const SubmitInfo*, void*);
static int (*real_WaitForFences)(void*, uint32_t, void* const*, uint32_t, uint64_t);
static int (*real_ResetFences)(void*, uint32_t, void* const*);
static void *device, *queue, *commands, *fence;
static SubmitInfo submit;
static int no_work;

static int QueueSubmit(void* to, uint32_t count, const SubmitInfo* info, void* signalled) {
  queue = to, fence = signalled, commands = *info->commands, submit = *info;
  submit.commands = &commands;
  submit.command_count = !no_work;
  return real_QueueSubmit(queue, count, &submit, fence);
}

static int ResetFences(void* owner, uint32_t count, void* const* fences) {
  return real_ResetFences(device = owner, count, fences);
}

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* The seconds that the last submit takes again. */
double bare_call(void) {
  const double start = now();
  if (real_ResetFences(device, 1, &fence) || real_QueueSubmit(queue, 1, &submit, fence) ||
      real_WaitForFences(device, 1, &fence, 1, UINT64_MAX)) {
    abort();
  }
  return now() - start;
}

void* vkGetInstanceProcAddr(void* instance, const char* name) {
  void* (*find)(void*, const char*) = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
  void* function = find(instance, name);
  no_work = getenv("NO_WORK") != NULL;
  if (!strcmp(name, "vkWaitForFences")) real_WaitForFences = function;
  if (!strcmp(name, "vkQueueSubmit")) return real_QueueSubmit = function, QueueSubmit;
  if (!strcmp(name, "vkResetFences")) return real_ResetFences = function, ResetFences;
  return function;
}

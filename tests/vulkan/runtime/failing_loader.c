/* Stands before the real Vulkan loader, and fails one call for as long as FAIL names it. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT = 2, OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };

static int (*real_submit)(void*, uint32_t, void*, void*);
static int (*real_allocate)(void*, void*, void*, void*);
static int (*real_wait)(void*, uint32_t, void*, uint32_t, uint64_t);

static int failing(const char* name) { return getenv("FAIL") && !strcmp(getenv("FAIL"), name); }

static int submit(void* queue, uint32_t count, void* submits, void* fence) {
  return failing("submit") ? DEVICE_LOST : real_submit(queue, count, submits, fence);
}

static int allocate(void* device, void* info, void* callbacks, void* memory) {
  return failing("allocate") ? OUT_OF_DEVICE_MEMORY : real_allocate(device, info, callbacks, memory);
}

static int wait_for(void* device, uint32_t count, void* fences, uint32_t all, uint64_t timeout) {
  return failing("wait") ? TIMEOUT : real_wait(device, count, fences, all, timeout);
}

void* vkGetInstanceProcAddr(void* instance, const char* name) {
  void* (*find)(void*, const char*) = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
  void* function = find(instance, name);
  if (!strcmp(name, "vkQueueSubmit")) return real_submit = function, submit;
  if (!strcmp(name, "vkAllocateMemory")) return real_allocate = function, allocate;
  if (!strcmp(name, "vkWaitForFences")) return real_wait = function, wait_for;
  return function;
}

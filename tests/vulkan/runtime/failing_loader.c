/* Stands before the real Vulkan loader. It fails one call for as long as FAIL names it, and counts objects. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT = 2, OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, UNKNOWN = -13 };

static atomic_int live;
int live_objects(void) { return live; }

static int failing(const char* name) {
  const char* chosen = getenv("FAIL");
  return chosen && !strcmp(chosen, name);
}

static int counted(int result) {
  if (result == 0) ++live;
  return result;
}

/* X(the call that makes it, the call that destroys it) */
#define OBJECTS(X)                                                                                     \
  X(AllocateMemory, FreeMemory) X(CreateBuffer, DestroyBuffer) X(CreateFence, DestroyFence)            \
  X(CreateCommandPool, DestroyCommandPool) X(CreateDescriptorPool, DestroyDescriptorPool)              \
  X(CreateDescriptorSetLayout, DestroyDescriptorSetLayout) X(CreateShaderModule, DestroyShaderModule)  \
  X(CreatePipelineLayout, DestroyPipelineLayout) X(CreatePipelineCache, DestroyPipelineCache)

#define WRAP(make, destroy)                                                                  \
  static int (*real_##make)(void*, void*, void*, void*);                                     \
  static void (*real_##destroy)(void*, void*, void*);                                        \
  static int make(void* device, void* info, void* callbacks, void* object) {                 \
    if (failing(#make)) return OUT_OF_DEVICE_MEMORY;                                         \
    return counted(real_##make(device, info, callbacks, object));                            \
  }                                                                                          \
  static void destroy(void* device, void* object, void* callbacks) {                         \
    --live, real_##destroy(device, object, callbacks);                                       \
  }
OBJECTS(WRAP)

static int (*real_CreateComputePipelines)(void*, void*, uint32_t, void*, void*, void*);
static int CreateComputePipelines(void* device, void* cache, uint32_t count, void* infos, void* callbacks,
                                  void* pipelines) {
  if (failing("CreateComputePipelines")) return UNKNOWN;
  return counted(real_CreateComputePipelines(device, cache, count, infos, callbacks, pipelines));
}

static void (*real_DestroyPipeline)(void*, void*, void*);
static void DestroyPipeline(void* device, void* pipeline, void* callbacks) {
  --live, real_DestroyPipeline(device, pipeline, callbacks);
}

static int (*real_QueueSubmit)(void*, uint32_t, void*, void*);
static int QueueSubmit(void* queue, uint32_t count, void* submits, void* fence) {
  return failing("QueueSubmit") ? DEVICE_LOST : real_QueueSubmit(queue, count, submits, fence);
}

static int (*real_WaitForFences)(void*, uint32_t, void*, uint32_t, uint64_t);
static int WaitForFences(void* device, uint32_t count, void* fences, uint32_t all, uint64_t timeout) {
  return failing("WaitForFences") ? TIMEOUT : real_WaitForFences(device, count, fences, all, timeout);
}

#define REPLACE(call) \
  if (!strcmp(name, "vk" #call)) return real_##call = function, call;
#define REPLACE_BOTH(make, destroy) REPLACE(make) REPLACE(destroy)

void* vkGetInstanceProcAddr(void* instance, const char* name) {
  void* (*find)(void*, const char*) = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
  void* function = find(instance, name);
  OBJECTS(REPLACE_BOTH)
  REPLACE_BOTH(CreateComputePipelines, DestroyPipeline)
  REPLACE(QueueSubmit)
  REPLACE(WaitForFences)
  return function;
}

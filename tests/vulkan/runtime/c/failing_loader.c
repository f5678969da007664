/* Stands before the real Vulkan loader, fails calls, and counts objects.
 * It fails one kind of call for as long as FAIL names it, and any one call after `fail_call(n)`. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT = 2, OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, UNKNOWN = -13 };

static atomic_int live, countdown;
static int chosen_result;
int live_objects(void) { return live; }

/* The nth call from now gives `result`. With 0 none does. It returns whether the last such failure is still due. */
int fail_call(int n, int result) {
  chosen_result = result;
  return atomic_exchange(&countdown, n) > 0;
}

static int failure(const char* name, int result) {
  const char* chosen = getenv("FAIL");
  if (chosen && !strcmp(chosen, name)) return result;
  return countdown > 0 && --countdown == 0 ? chosen_result : 0;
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
  X(CreatePipelineLayout, DestroyPipelineLayout) X(CreatePipelineCache, DestroyPipelineCache)          \
  X(CreateQueryPool, DestroyQueryPool) X(CreateDevice, DestroyDevice)

#define WRAP(make, destroy)                                                \
  static int (*real_##make)(void*, void*, void*, void*);                   \
  static void (*real_##destroy)(void*, void*, void*);                      \
  static int make(void* device, void* info, void* callbacks, void* object) { \
    const int result = failure(#make, OUT_OF_DEVICE_MEMORY);               \
    return result ? result : counted(real_##make(device, info, callbacks, object)); \
  }                                                                        \
  static void destroy(void* device, void* object, void* callbacks) {       \
    --live, real_##destroy(device, object, callbacks);                     \
  }
OBJECTS(WRAP)

/* X(a call that makes nothing to destroy, what it gives while FAIL names it). No argument is a float. */
#define CALLS(X)                                                                                   \
  X(QueueSubmit, DEVICE_LOST) X(WaitForFences, TIMEOUT) X(ResetFences, UNKNOWN) X(ResetCommandPool, UNKNOWN) X(MapMemory, UNKNOWN) \
  X(BindBufferMemory, UNKNOWN) X(AllocateCommandBuffers, UNKNOWN) X(AllocateDescriptorSets, UNKNOWN) \
  X(BeginCommandBuffer, UNKNOWN) X(EndCommandBuffer, UNKNOWN) X(GetPipelineCacheData, UNKNOWN)

#define PASS(call, named_result)                                                  \
  static int (*real_##call)(void*, void*, void*, void*, void*, void*);            \
  static int call(void* a, void* b, void* c, void* d, void* e, void* f) {         \
    const int result = failure(#call, named_result);                              \
    /* A device that is lost has ended its work. */                               \
    if (result == DEVICE_LOST && named_result == TIMEOUT) real_##call(a, b, c, d, (void*)-1, f); \
    return result ? result : real_##call(a, b, c, d, e, f);                       \
  }
CALLS(PASS)

static int (*real_CreateComputePipelines)(void*, void*, uint32_t, void*, void*, void*);
static int CreateComputePipelines(void* device, void* cache, uint32_t count, void* infos, void* callbacks,
                                  void* pipelines) {
  const int result = failure("CreateComputePipelines", UNKNOWN);
  return result ? result : counted(real_CreateComputePipelines(device, cache, count, infos, callbacks, pipelines));
}

static void (*real_DestroyPipeline)(void*, void*, void*);
static void DestroyPipeline(void* device, void* pipeline, void* callbacks) {
  --live, real_DestroyPipeline(device, pipeline, callbacks);
}

#define REPLACE(call, ...) \
  if (!strcmp(name, "vk" #call)) return real_##call = function, call;
#define REPLACE_BOTH(make, destroy) REPLACE(make) REPLACE(destroy)

void* vkGetInstanceProcAddr(void* instance, const char* name) {
  void* (*find)(void*, const char*) = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
  void* function = find(instance, name);
  OBJECTS(REPLACE_BOTH)
  CALLS(REPLACE)
  REPLACE_BOTH(CreateComputePipelines, DestroyPipeline)
  return function;
}

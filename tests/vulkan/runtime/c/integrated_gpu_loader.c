/* Stands before the real Vulkan loader, and gives its device an integrated GPU's memory types and bindings. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { LOCAL = 1, VISIBLE = 2, COHERENT = 4, CACHED = 8, OUT_OF_DEVICE_MEMORY = -2 };

typedef struct {
  uint32_t type_count;
  struct { uint32_t flags, heap; } types[32];
  uint32_t heap_count;
  struct { uint64_t size; uint32_t flags; } heaps[16];
} MemoryProperties;
typedef struct { char header[16], identity[296]; uint32_t other_limits[7], storage_buffer_range; } Properties;
typedef struct { uint64_t size, alignment; uint32_t types; } Requirements;
typedef struct { uint32_t kind; void* next; uint64_t size; uint32_t type; } AllocateInfo;

static int allocations[3], invalidations;
int allocations_of(int type) { return allocations[type]; }
int invalidated(void) { return invalidations; }

static void GetPhysicalDeviceMemoryProperties(void* device, MemoryProperties* memory) {
  *memory = (MemoryProperties){
      3, {{LOCAL | VISIBLE | COHERENT, 0}, {VISIBLE | COHERENT, 1}, {VISIBLE | CACHED, 1}},
      2, {{256 << 20, LOCAL}, {512 << 20, 0}}};
}

static void (*real_GetPhysicalDeviceProperties2)(void*, Properties*);
static void GetPhysicalDeviceProperties2(void* device, Properties* properties) {
  real_GetPhysicalDeviceProperties2(device, properties);
  properties->storage_buffer_range = UINT32_MAX;
}

static void (*real_GetBufferMemoryRequirements)(void*, void*, Requirements*);
static void GetBufferMemoryRequirements(void* device, void* buffer, Requirements* needs) {
  real_GetBufferMemoryRequirements(device, buffer, needs);
  needs->types = 7;
}

/* The type that FULL names has no room. */
static int (*real_AllocateMemory)(void*, AllocateInfo*, void*, void*);
static int AllocateMemory(void* device, AllocateInfo* info, void* callbacks, void* memory) {
  if (getenv("FULL") && atoi(getenv("FULL")) == info->type) return OUT_OF_DEVICE_MEMORY;
  ++allocations[info->type];
  AllocateInfo real = *info;
  real.type = 0;
  return real_AllocateMemory(device, &real, callbacks, memory);
}

static int (*real_InvalidateMappedMemoryRanges)(void*, uint32_t, void*);
static int InvalidateMappedMemoryRanges(void* device, uint32_t count, void* ranges) {
  return ++invalidations, real_InvalidateMappedMemoryRanges(device, count, ranges);
}

#define REPLACE(call) \
  if (!strcmp(name, "vk" #call)) return real_##call = function, call;

void* vkGetInstanceProcAddr(void* instance, const char* name) {
  void* (*find)(void*, const char*) = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
  void* function = find(instance, name);
  if (!strcmp(name, "vkGetPhysicalDeviceMemoryProperties")) return GetPhysicalDeviceMemoryProperties;
  REPLACE(GetPhysicalDeviceProperties2)
  REPLACE(GetBufferMemoryRequirements)
  REPLACE(AllocateMemory)
  REPLACE(InvalidateMappedMemoryRanges)
  return function;
}

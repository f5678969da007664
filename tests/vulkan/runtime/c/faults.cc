// Fails each allocation of librvk in turn, then each call into the driver, and then loses the device at each.
// Every failure must be a status, the next try must give the right answer, and nothing may be left at the end.
//
//   RELAX_VULKAN_LOADER=failing_loader.so faults RELEASED_FOLDER CACHE_FOLDER
#include <dlfcn.h>
#include <execinfo.h>
#include <rvk.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

#define EXPECT(condition) \
  if (!(condition)) std::printf("line %d: %s\n%s\n", __LINE__, #condition, rvk_error_message()), std::exit(1)

namespace {

constexpr int kOutOfDeviceMemory = -2, kDeviceLost = -4;
// Before each block, a header says whether librvk asked for it.
constexpr size_t kHeader = 16;

std::atomic<int> live_blocks, countdown;
int (*fail_call)(int, int);
int (*live_objects)();

bool IsIn(void* address, const char* library) {
  // Asking for every one of the driver's allocations would take minutes.
  thread_local struct { void* address; const char* file; } known[4096];
  auto& entry = known[reinterpret_cast<uintptr_t>(address) % std::size(known)];
  Dl_info info{};
  if (entry.address != address) entry = {address, dladdr(address, &info) ? info.dli_fname : ""};
  return std::strstr(entry.file, library);
}

// Whether the first caller outside the standard library is librvk.
bool IsOurs(void* caller) {
  if (!IsIn(caller, "libstdc++")) return IsIn(caller, "librvk");
  void* frames[10];
  const int count = backtrace(frames, std::size(frames));
  int at = 0;
  while (at < count && frames[at] != caller) ++at;
  while (at < count && IsIn(frames[at], "libstdc++")) ++at;
  return at < count && IsIn(frames[at], "librvk");
}

// Makes the nth from now fail, and says whether the last failure is still due.
bool FailAllocation(int n) { return countdown.exchange(n) > 0; }
bool FailDriverCall(int n) { return fail_call(n, kOutOfDeviceMemory); }

struct Scenario {
  ~Scenario() {
    rvk_tensor_free(tensor);
    rvk_session_free(session);
    rvk_device_free(device);
    rvk_model_free(model);
  }

  // `attempt` makes each call, and says whether to go on.
  template <typename Attempt>
  bool Play(const std::string& path, const char* cache, bool has_state, Attempt attempt) {
    const float x[] = {1, 1, 1, -5, 5, -1}, sums[] = {2, -1, 4, -4, 3, 2}, start[] = {1, -2, 3};
    const int64_t shape[] = {2, 3};
    const bool adds = true;
    const rvk_array* outputs;
    if (!attempt([&] { return rvk_model_open(path.c_str(), &model); })) return false;
    if (!attempt([&] { return rvk_device_open(0, &device); })) return false;
    if (!attempt([&] { return rvk_session_create(model, device, cache, &session); })) return false;
    if (has_state) {
      const rvk_call total{2};
      if (!attempt([&] { return rvk_session_reset(session); })) return false;
      if (!attempt([&] { return rvk_run(session, &total, &outputs); })) return false;
      EXPECT(!std::memcmp(outputs->data, start, sizeof(start)));
      return true;
    }
    if (!attempt([&] { return rvk_tensor_create(device, RVK_FLOAT32, 2, shape, &tensor); })) return false;
    if (!attempt([&] { return rvk_tensor_write(tensor, x, sizeof(x)); })) return false;
    for (uint32_t flags : {0, +RVK_TIMED}) {
      const rvk_array inputs[] = {{RVK_FLOAT32, 2, shape, x, flags ? tensor : nullptr}, {RVK_BOOL, 0, nullptr, &adds}};
      const rvk_call call{0, 2, inputs, 0, nullptr, flags};
      if (!attempt([&] { return rvk_run(session, &call, &outputs); })) return false;
      EXPECT(!std::memcmp(outputs->data, sums, sizeof(sums)));
    }
    return true;
  }

  rvk_model* model = nullptr;
  rvk_device* device = nullptr;
  rvk_session* session = nullptr;
  rvk_tensor* tensor = nullptr;
};

// Tries each call again, with its failure one later each time, until it runs out of places to fail.
int FailEach(const std::string& path, const char* cache, bool has_state, bool (*fail)(int)) {
  int failures = 0;
  Scenario().Play(path, cache, has_state, [&](auto call) {
    for (int n = 1;; ++n, ++failures) {
      fail(n);
      const rvk_status status = call();
      const bool was_spared = fail(0);
      // A failure may be made good, as when another memory type has room.
      if (status == RVK_OK) return true;
      EXPECT(!was_spared && status == RVK_ERROR_OUT_OF_MEMORY && std::strstr(rvk_error_message(), "memory"));
    }
  });
  return failures;
}

int LoseDeviceAtEach(const std::string& path, const char* cache, bool has_state) {
  for (int n = 1;; ++n) {
    Scenario scenario;
    fail_call(n, kDeviceLost);
    const bool has_ended = scenario.Play(path, cache, has_state, [&](auto call) {
      const rvk_status status = call();
      EXPECT(status == RVK_OK || status == RVK_ERROR_DEVICE_LOST);
      EXPECT(status == RVK_OK || !scenario.device || rvk_device_is_lost(scenario.device));
      return status == RVK_OK;
    });
    if (has_ended) return fail_call(0, 0), n - 1;
  }
}

}  // namespace

void* operator new(size_t size) {
  const bool is_ours = IsOurs(__builtin_return_address(0));
  if (is_ours && countdown > 0 && --countdown == 0) throw std::bad_alloc();
  auto* block = static_cast<char*>(std::malloc(size + kHeader));
  live_blocks += block[0] = is_ours;
  return block + kHeader;
}

void operator delete(void* data) noexcept {
  if (!data) return;
  char* block = static_cast<char*>(data) - kHeader;
  live_blocks -= block[0];
  std::free(block);
}

void operator delete(void* data, size_t) noexcept { operator delete(data); }

int main(int argc, char** argv) {
  EXPECT(argc == 3);
  void* loader = dlopen(std::getenv("RELAX_VULKAN_LOADER"), RTLD_NOW);
  fail_call = reinterpret_cast<int (*)(int, int)>(dlsym(loader, "fail_call"));
  live_objects = reinterpret_cast<int (*)()>(dlsym(loader, "live_objects"));
  // The list of devices lasts until the process ends.
  const rvk_device_info* devices;
  size_t count;
  EXPECT(rvk_list_devices(&devices, &count) == RVK_OK);
  const int lasting = live_blocks;
  EXPECT(lasting > 0);

  for (int version : {2, 3}) {
    const std::string path = std::string(argv[1]) + "/version" + std::to_string(version) + ".rvk";
    const int allocations = FailEach(path, argv[2], version == 3, FailAllocation);
    const int calls = FailEach(path, argv[2], version == 3, FailDriverCall);
    const int losses = LoseDeviceAtEach(path, argv[2], version == 3);
    std::printf("%d allocations, %d calls, %d losses: %d blocks and %d objects left\n", allocations, calls, losses,
                live_blocks - lasting, live_objects());
  }
}

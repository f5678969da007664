// rvk-run: runs a model file on .npy inputs, through rvk.h alone.
#ifdef _WIN32
#include <windows.h>
#endif

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "run/npy.h"

namespace {

namespace fs = std::filesystem;

constexpr const char* kUsage =
    R"(usage: rvk-run MODEL.rvk [--input [NAME=]FILE.npy]... [--output FOLDER] [OPTION]...

  -i, --input NAME=FILE  an input. A model with one input needs no NAME=
  -o, --output FOLDER    writes FOLDER/NAME.npy for each output
  -d, --device INDEX     the device to run on. The default is 0, the best
      --entry NAME       the entry point. The default is the first
      --cache FOLDER     keeps the driver's pipelines there, for a quicker start
      --times            prints the device's time for each kernel
      --describe         prints the model's inputs and outputs, and runs nothing
      --devices          lists the devices
      --version
)";

[[noreturn]] void Fail(const std::string& message) { throw std::runtime_error(message); }

void Check(rvk_status status) {
  if (status != RVK_OK) Fail(rvk_error_message());
}

std::string Hex(unsigned char byte) { return {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]}; }

// Names come from files, so their control characters are shown as escapes.
void Print(const std::string& line, std::FILE* stream = stdout) {
  std::string shown;
  for (size_t i = 0; i < line.size(); ++i) {
    const unsigned char byte = line[i], next = line[i + 1];
    if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {
      shown += "\\x" + Hex(line[++i]);
    } else {
      shown += byte < 0x20 || byte == 0x7F ? "\\x" + Hex(byte) : std::string(1, byte);
    }
  }
  std::fprintf(stream, "%s\n", shown.c_str());
}

struct Arguments {
  explicit Arguments(const std::vector<std::string>& words) {
    const std::map<std::string, std::string> long_names{
        {"-i", "--input"}, {"-o", "--output"}, {"-d", "--device"}, {"-h", "--help"}};
    const std::set<std::string> valued{"--input", "--output", "--device", "--entry", "--cache"};
    const std::set<std::string> switches{"--times", "--describe", "--devices", "--version", "--help"};
    for (size_t i = 0; i < words.size(); ++i) {
      const size_t equals = words[i].rfind("--", 0) == 0 ? words[i].find('=') : std::string::npos;
      const std::string word = words[i].substr(0, equals),
                        name = long_names.count(word) ? long_names.at(word) : word;
      if (valued.count(name)) {
        if (equals == word.npos && i + 1 == words.size()) Fail(name + " needs a value. See rvk-run --help.");
        values[name].push_back(equals == word.npos ? words[++i] : words[i].substr(equals + 1));
      } else if (switches.count(name)) {
        values[name].emplace_back();
      } else if (name[0] == '-' || model) {
        Fail("Unexpected argument '" + name + "'. See rvk-run --help.");
      } else {
        model = name;
      }
    }
  }

  // The option's last value, or null if it was not given.
  const char* operator[](const std::string& name) const {
    return values.count(name) ? values.at(name).back().c_str() : nullptr;
  }

  std::optional<std::string> model;
  std::map<std::string, std::vector<std::string>> values;
};

template <typename Size>
std::string Signature(const char* name, rvk_dtype dtype, size_t rank, Size size) {
  std::string text = std::string(name) + ": " + rvk_dtype_name(dtype) + "[";
  for (size_t axis = 0; axis < rank; ++axis) text += (axis ? ", " : "") + std::string(size(axis));
  return text + "]";
}

std::string Signature(const rvk_port& port) {
  return Signature(port.name, port.dtype, port.rank, [&](size_t axis) { return port.sizes[axis]; });
}

void PrintDevices() {
  const rvk_device_info* devices;
  size_t count;
  Check(rvk_list_devices(&devices, &count));
  if (count == 0) Fail("No Vulkan 1.1 device was found. Install your GPU's Vulkan driver.");
  for (size_t i = 0; i < count; ++i)
    Print(std::to_string(i) + ": " + devices[i].name + ", " + devices[i].driver);
}

void PrintEntry(const rvk_entry& entry) {
  Print(entry.name);
  for (size_t i = 0; i < entry.input_count; ++i) Print("  in   " + Signature(entry.inputs[i]));
  for (size_t i = 0; i < entry.output_count; ++i) Print("  out  " + Signature(entry.outputs[i]));
}

// The file for each of the entry's inputs.
std::vector<fs::path> InputFiles(const rvk_entry& entry, const std::vector<std::string>& given) {
  std::string advice = " Pass these inputs:";
  for (size_t i = 0; i < entry.input_count; ++i) advice += (i ? "; " : " ") + Signature(entry.inputs[i]);
  advice += entry.input_count ? "." : " none.";
  std::vector<fs::path> files(entry.input_count);
  for (const std::string& text : given) {
    // A name may itself hold an equals sign, so the longest that fits is taken.
    size_t input = 0, skipped = 0;
    for (size_t i = 0; i < entry.input_count; ++i) {
      const std::string prefix = std::string(entry.inputs[i].name) + "=";
      if (text.rfind(prefix, 0) == 0 && prefix.size() > skipped) input = i, skipped = prefix.size();
    }
    const bool is_lone_file =
        entry.input_count == 1 && (text.find('=') == text.npos || fs::exists(fs::u8path(text)));
    if (!skipped && !is_lone_file) Fail("--input " + text + " names no input of the model." + advice);
    if (!files[input].empty())
      Fail(std::string("The input '") + entry.inputs[input].name + "' is given twice.");
    files[input] = fs::u8path(text.substr(skipped));
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i].empty()) Fail(std::string("No file was given for '") + entry.inputs[i].name + "'." + advice);
  }
  return files;
}

// An output's name may hold anything, and its file must stay in the folder on every system.
fs::path OutputFile(const fs::path& folder, const std::string& name) {
  std::string safe;
  for (unsigned char byte : name) {
    const bool is_special = byte < 0x20 || std::string_view("/\\:*?\"<>|%").find(byte) != name.npos;
    safe += is_special ? "%" + Hex(byte) : std::string(1, byte);
  }
  return folder / fs::u8path(safe + ".npy");
}

void PrepareFolder(const fs::path& folder, const rvk_entry& entry, const std::vector<fs::path>& sources) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure)
    Fail("Cannot make " + folder.u8string() + ": " + failure.message() + ". Choose another folder.");
  for (size_t i = 0; i < entry.output_count; ++i) {
    for (const fs::path& source : sources) {
      if (!fs::equivalent(OutputFile(folder, entry.outputs[i].name), source, failure)) continue;
      Fail("An output would replace " + source.u8string() + ". Choose another folder.");
    }
  }
}

size_t DeviceIndex(const std::string& text) {
  if (text.empty() || text.size() > 9 || text.find_first_not_of("0123456789") != text.npos) {
    Fail("--device is '" + text + "'. Give an index from rvk-run --devices.");
  }
  return std::stoul(text);
}

void PrintTimes(rvk_session* session) {
  const rvk_kernel_time* times;
  size_t count;
  Check(rvk_session_times(session, &times, &count));
  for (size_t i = 0; i < count; ++i) {
    std::printf("%12.3f ms  ", 1e3 * times[i].seconds);
    Print(times[i].kernel);
  }
}

template <typename Handle>
std::unique_ptr<Handle, void (*)(Handle*)> Own(Handle* handle, void (*free)(Handle*)) {
  return {handle, free};
}

void RunEntry(const rvk_model* model, const rvk_entry& entry, size_t index, Arguments& arguments) {
  std::vector<fs::path> sources = InputFiles(entry, arguments.values["--input"]);
  std::vector<NpyArray> arrays;
  for (size_t i = 0; i < sources.size(); ++i) arrays.push_back(ReadNpy(sources[i], entry.inputs[i].dtype));
  std::vector<rvk_array> inputs;
  for (const NpyArray& array : arrays) inputs.push_back(array.View());
  sources.push_back(fs::u8path(*arguments.model));
  const char* folder = arguments["--output"];
  if (folder) PrepareFolder(fs::u8path(folder), entry, sources);

  rvk_device* device;
  Check(rvk_device_open(DeviceIndex(arguments["--device"] ? arguments["--device"] : "0"), &device));
  const auto owned_device = Own(device, rvk_device_free);
  rvk_session* session;
  Check(rvk_session_create(model, device, arguments["--cache"], &session));
  const auto owned_session = Own(session, rvk_session_free);
  const rvk_call call{index, inputs.size(), inputs.data(),
                      0,     nullptr,       arguments["--times"] ? uint32_t{RVK_TIMED} : 0};
  const rvk_array* outputs;
  Check(rvk_run(session, &call, &outputs));

  for (size_t i = 0; i < entry.output_count; ++i) {
    const rvk_array& output = outputs[i];
    if (folder) WriteNpy(OutputFile(fs::u8path(folder), entry.outputs[i].name), output);
    Print(Signature(entry.outputs[i].name, output.dtype, output.rank,
                    [&](size_t axis) { return std::to_string(output.shape[axis]); }));
  }
  if (arguments["--times"]) PrintTimes(session);
  std::fflush(stdout);
}

void Run(Arguments arguments) {
  if (arguments["--help"]) return void(std::fputs(kUsage, stdout));
  if (arguments["--version"]) return Print("librvk " + std::to_string(rvk_version()));
  if (arguments["--devices"]) return PrintDevices();
  if (!arguments.model) Fail("No model was given. See rvk-run --help.");
  rvk_model* model;
  Check(rvk_model_open(arguments.model->c_str(), &model));
  const auto owned_model = Own(model, rvk_model_free);
  const rvk_entry* entries;
  size_t count, index = 0;
  Check(rvk_model_entries(model, &entries, &count));
  if (arguments["--describe"]) return void(std::for_each(entries, entries + count, PrintEntry));
  if (arguments["--entry"]) Check(rvk_model_find_entry(model, arguments["--entry"], &index));
  RunEntry(model, entries[index], index, arguments);
}

}  // namespace

// Windows gives `main` its arguments in a code page that may not hold them.
#ifdef _WIN32
int wmain(int count, wchar_t** words) try {
  SetConsoleOutputCP(CP_UTF8);
#else
int main(int count, char** words) try {
#endif
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(fs::path(words[i]).u8string());
  Run(Arguments(arguments));
  return 0;
} catch (const std::exception& error) {
  Print(std::string("error: ") + error.what(), stderr);
  return 1;
}

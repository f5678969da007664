// NumPy's .npy files.
#pragma once

#include <rvk.h>

#include <filesystem>
#include <string>
#include <vector>

struct NpyArray {
  rvk_array View() const { return {dtype, shape.size(), shape.data(), data.data(), nullptr}; }

  rvk_dtype dtype;
  std::vector<int64_t> shape;
  // Little-endian and in row-major order, however the file has it.
  std::vector<char> data;
};

// These throw a std::runtime_error with a message for the user.
// NumPy saves types that it lacks, such as bfloat16, as raw bytes. Those are taken to be `expected`.
NpyArray ReadNpy(const std::filesystem::path& path, rvk_dtype expected);
void WriteNpy(const std::filesystem::path& path, const rvk_array& array);

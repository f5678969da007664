// The checksums of model files and of cached pipelines.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rvk {

// zlib's CRC-32, continued from `crc`.
uint32_t Crc32(std::string_view bytes, uint32_t crc = 0);

class Sha256 {
 public:
  using Digest = std::array<uint8_t, 32>;

  void Add(std::string_view bytes);
  Digest Finish();

 private:
  void Compress();

  std::array<uint32_t, 8> state_{0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
  std::array<uint8_t, 64> block_{};
  uint64_t length_ = 0;
};

}  // namespace rvk

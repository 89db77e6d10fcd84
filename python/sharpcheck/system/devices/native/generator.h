// Random numbers. As in CUDA, a generator's whole state is a seed and an offset.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>

namespace sharpcheck::devices {

at::Generator new_generator(c10::Device device);

const at::Generator& default_generator(c10::Device device);

// Makes this the default generator of its device. Only for use during installation.
void set_default_generator(at::Generator generator);

// TorchSharp's manual_seed leaves the GPUs unseeded. From fixed seeds, a program runs the same every time.
void seed_default_generators();

// Two words for each GPU: the seed and the offset of its default generator.
void read_default_generators(uint64_t* states);

// One op's use of a GPU generator. The op draws from a CPU generator that the seed and the offset determine.
class Draw {
 public:
  Draw(const std::optional<at::Generator>& given, c10::Device device);
  Draw(const Draw&) = delete;
  Draw& operator=(const Draw&) = delete;
  ~Draw();

  const at::Generator& host_generator() const { return host_; }

 private:
  at::Generator source_;
  at::Generator host_;
  uint64_t seed_;
  uint64_t offset_;
};

}  // namespace sharpcheck::devices

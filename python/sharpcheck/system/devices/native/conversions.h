#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <utility>
#include <vector>

namespace sharpcheck::devices {

// Lets a CPU kernel compute in another dtype than the caller's, for a call that only CUDA's kernel takes as it is.
class Conversions {
 public:
  // Converts those of the argument's tensors that have the dtype `from`.
  void convert(c10::IValue& argument, c10::ScalarType from, c10::ScalarType to, bool written = false);

  void convert_results(c10::ScalarType from, c10::ScalarType to) { result_dtypes_.emplace_back(from, to); }

  // Gives the caller's tensors what the kernel wrote to their copies.
  void write_back() const;

  // The tensor that the caller gets for a kernel's result.
  at::Tensor restore(const at::Tensor& result) const;

 private:
  struct Copy {
    at::Tensor original, converted;
  };

  std::vector<Copy> written_;
  std::vector<std::pair<c10::ScalarType, c10::ScalarType>> result_dtypes_;
};

}  // namespace sharpcheck::devices

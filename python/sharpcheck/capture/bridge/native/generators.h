#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/SmallVector.h>

#include <optional>
#include <vector>

#include "python.h"

namespace sharpcheck {

// The CPU's comes first.
using Generators = c10::SmallVector<c10::GeneratorImpl*, 16>;

Generators generators_at(PyObject* addresses);

// Where the default generators stand.
class Positions {
 public:
  void take(const Generators& generators);
  // `now` is where they stand, so that only those which have moved are set.
  void restore(const Generators& generators, const Positions& now) const;
  bool is_same_on_gpus(const Positions& other) const { return gpus_ == other.gpus_; }
  bool is_same(const Positions& other) const { return cpu_mark_ == other.cpu_mark_ && is_same_on_gpus(other); }

 private:
  std::optional<uint64_t> cpu_mark_;
  at::mt19937_data_pod engine_{};
  std::optional<float> waiting_float_;
  std::optional<double> waiting_double_;
  // The seed and the offset of each.
  std::vector<std::pair<uint64_t, uint64_t>> gpus_;
};

Object generator_marks(Arguments arguments);

}  // namespace sharpcheck

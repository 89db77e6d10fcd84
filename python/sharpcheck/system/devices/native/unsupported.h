#pragma once

#include <c10/util/Exception.h>

namespace sharpcheck::devices {

// For what a real GPU can do and a virtual one cannot. `is_unsupported` in Python looks for these words.
[[noreturn]] inline void throw_unsupported(const std::string& subject) {
  C10_THROW_ERROR(NotImplementedError, subject + " is not supported on virtual GPUs. Run it on the CPU or a real GPU.");
}

}  // namespace sharpcheck::devices

#pragma once

#include <c10/util/Exception.h>

namespace sharpcheck::devices {

// `is_unsupported` in Python looks for these words.
constexpr const char* kUnsupported = "not supported on virtual GPUs";

// For what a real GPU can do and a virtual one cannot.
[[noreturn]] inline void throw_unsupported(const std::string& subject) {
  C10_THROW_ERROR(NotImplementedError, subject + " is " + kUnsupported + ". Run it on the CPU or a real GPU.");
}

}  // namespace sharpcheck::devices

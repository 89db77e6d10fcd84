#pragma once

namespace sharpcheck::devices {

// Gives every ATen op its kernel for the CUDA dispatch keys, over any that a CUDA build of libtorch has.
void register_kernels();

}  // namespace sharpcheck::devices

// Kernels for the composite ops that take another path on CUDA, and for the ops that they call only there.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace sharpcheck::devices {

struct CudaKernel {
  c10::KernelFunction function;
  // It is made of differentiable ops, and replaces a backward formula that only CUDA could run.
  bool replaces_autograd = false;
};

std::optional<CudaKernel> cuda_kernel_for(const c10::FunctionSchema& schema);

}  // namespace sharpcheck::devices

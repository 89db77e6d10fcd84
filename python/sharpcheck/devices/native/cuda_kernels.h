// Kernels for the ops that composite ops call only on CUDA.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace sharpcheck::devices {

struct CudaKernel {
  c10::KernelFunction function;
  // It is made of differentiable ops, and replaces a backward formula that only CUDA could run.
  bool replaces_autograd = false;
};

std::optional<CudaKernel> cuda_kernel_for(const c10::FunctionSchema& schema);

// scaled_dot_product_attention picks its backend through a function pointer, and not through the dispatcher.
void choose_math_attention();

}  // namespace sharpcheck::devices

// Makes several differentiable ops look to autograd like the one kernel that CUDA runs in their place.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>

namespace sharpcheck::devices {

struct FusedKernel {
  std::string op;
  std::string node;  // The name of the results' grad_fn.
  std::string second_derivative_error;
  std::string backward_error = {};  // Empty if it has a backward.
};

// `compute` replaces the op's arguments on the stack with its results. As with CUDA's fused kernels, the backward needs
// the first result, and there is neither a second derivative nor a forward one. `kernel` must outlive the graph.
void run_as_fused(const FusedKernel& kernel, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> compute);

// Runs the composite of other ops that PyTorch has for this one.
inline void decompose(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

}  // namespace sharpcheck::devices

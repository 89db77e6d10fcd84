// scaled_dot_product_attention as a GPU of compute capability 8.0 runs it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace sharpcheck::devices {

// The math backend computes the values. The layout and the derivatives are those of the backend that CUDA would choose.
void run_attention(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// The kernel of _fused_sdp_choice.
void report_attention_backend(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// PyTorch's composite picks its backend through a function pointer, and not through the dispatcher.
void compute_attention_with_math();

}  // namespace sharpcheck::devices

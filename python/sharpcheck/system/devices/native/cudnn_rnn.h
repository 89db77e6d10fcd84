#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace sharpcheck::devices {

// The kernel of lstm, gru, rnn_tanh and rnn_relu. Where CUDA would hand the layer to cuDNN, it keeps cuDNN's rules.
void run_rnn(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace sharpcheck::devices

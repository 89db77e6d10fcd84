// The rules are those of `use_cudnn` in ATen's native/RNN.cpp, and of `_cudnn_rnn` in native/cudnn/RNN.cpp.
#include "cudnn_rnn.h"

#include <ATen/Context.h>
#include <ATen/native/RNN.h>

#include "arguments.h"
#include "fused_graph.h"

namespace sharpcheck::devices {
namespace {

const FusedKernel kTrainingRnn{
    "_cudnn_rnn", "CudnnRnnBackward0",
    "the derivative for '_cudnn_rnn_backward' is not implemented. "
    "Double backwards is not supported for CuDNN RNNs due to limitations in the CuDNN API."};
const FusedKernel kEvaluatingRnn{kTrainingRnn.op, kTrainingRnn.node, kTrainingRnn.second_derivative_error,
                                 "cudnn RNN backward can only be called in training mode"};

// bfloat16 needs cuDNN 9.13, which is newer than the one that comes with CUDA 12.8's libtorch.
bool goes_to_cudnn(const at::Tensor& input) {
  const c10::ScalarType dtype = input.scalar_type();
  return at::globalContext().userEnabledCuDNN() && input.is_cuda() && input.numel() > 0 &&
         (dtype == c10::kFloat || dtype == c10::kDouble || dtype == c10::kHalf);
}

}  // namespace

void run_rnn(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto arguments = torch::jit::last(*stack, schema.arguments().size());
  const auto named = [&](const char* name) { return arguments[*position_of(schema, name)]; };
  const at::Tensor input = arguments[0].toTensor();
  if (!goes_to_cudnn(input)) return decompose(op, stack);

  std::vector<at::Tensor> states;
  for_each_tensor(named("hx"), [&](const at::Tensor& state) { states.push_back(state); });
  const bool autocasts = !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA);
  at::native::check_attributes(input, named("params").toTensorVector(), states, /*check_dtype=*/!autocasts);
  for (size_t index = 0; index < states.size(); ++index) {
    TORCH_CHECK(states[index].is_contiguous(), "rnn: ", index == 0 ? "hx" : "cx", " is not contiguous");
  }
  run_as_fused(named("train").toBool() ? kTrainingRnn : kEvaluatingRnn, op, *stack, [&] { decompose(op, stack); });
}

}  // namespace sharpcheck::devices

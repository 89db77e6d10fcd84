#include "cuda_kernels.h"

#include "arguments.h"
#include "attention.h"
#include "cudnn_rnn.h"
#include "device_rules.h"
#include "fused_graph.h"
#include "libtorch.h"

namespace sharpcheck::devices {
namespace {

using torch::jit::Stack;

template <c10::KernelFunction::BoxedKernelFunction* function>
CudaKernel boxed(bool replaces_autograd = false) {
  return {c10::KernelFunction::makeFromBoxedFunction<function>(), replaces_autograd};
}

// The fused cells take (input_gates, hidden_gates, state, input_bias, hidden_bias).
struct CellInputs {
  at::Tensor input_gates, hidden_gates, state;
};

CellInputs pop_cell_inputs(const c10::OperatorHandle& op, Stack& stack, int64_t gate_count) {
  DeviceRule(op.schema()).check(torch::jit::last(stack, 5));
  CellInputs cell;
  libtorch::Optional<at::Tensor> input_bias, hidden_bias;
  torch::jit::pop(stack, cell.input_gates, cell.hidden_gates, cell.state, input_bias, hidden_bias);
  // The arithmetic below would broadcast shapes that CUDA refuses.
  TORCH_CHECK(cell.input_gates.dim() == 2 && cell.input_gates.sizes() == cell.hidden_gates.sizes() &&
                  cell.state.dim() == 2 && cell.state.numel() * gate_count == cell.input_gates.numel(),
              op.schema().name(), ": gates of sizes ", cell.input_gates.sizes(), " and ", cell.hidden_gates.sizes(),
              " do not fit a state of size ", cell.state.sizes());
  if (input_bias && input_bias->defined()) cell.input_gates = cell.input_gates.add(*input_bias);
  if (hidden_bias && hidden_bias->defined()) cell.hidden_gates = cell.hidden_gates.add(*hidden_bias);
  return cell;
}

// The last result of each cell is a workspace for CUDA's backward kernel, which is never called.
void fused_lstm_cell(const c10::OperatorHandle& op, Stack* stack) {
  const CellInputs cell = pop_cell_inputs(op, *stack, 4);
  const auto gates = cell.input_gates.add(cell.hidden_gates).chunk(4, 1);
  const at::Tensor memory = gates[1].sigmoid().mul(cell.state).add(gates[0].sigmoid().mul(gates[2].tanh()));
  torch::jit::push(*stack, gates[3].sigmoid().mul(memory.tanh()), memory, memory.new_empty({0}));
}

void fused_gru_cell(const c10::OperatorHandle& op, Stack* stack) {
  const CellInputs cell = pop_cell_inputs(op, *stack, 3);
  const auto input = cell.input_gates.chunk(3, 1);
  const auto hidden = cell.hidden_gates.chunk(3, 1);
  const at::Tensor reset = input[0].add(hidden[0]).sigmoid();
  const at::Tensor update = input[1].add(hidden[1]).sigmoid();
  const at::Tensor candidate = input[2].add(reset.mul(hidden[2])).tanh();
  torch::jit::push(*stack, cell.state.sub(candidate).mul(update).add(candidate), candidate.new_empty({0}));
}

void drop_arguments(const c10::OperatorHandle& op, Stack* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size());
}

void decline_cudnn(const c10::OperatorHandle& op, Stack* stack) {
  drop_arguments(op, stack);
  stack->emplace_back(false);
}

}  // namespace

std::optional<CudaKernel> cuda_kernel_for(const c10::FunctionSchema& schema) {
  const std::string_view family = family_of(schema);
  if (family == "_use_cudnn_ctc_loss") return boxed<decline_cudnn>();
  if (family == "_fused_sdp_choice") return boxed<report_attention_backend>();
  if (family == "scaled_dot_product_attention") return boxed<run_attention>(/*replaces_autograd=*/true);
  if (is_one_of(family, {"lstm", "gru", "rnn_tanh", "rnn_relu"})) return boxed<run_rnn>(/*replaces_autograd=*/true);
  if (family == "record_stream") return boxed<drop_arguments>();
  if (!schema.overload_name().empty()) return std::nullopt;
  if (family == "_thnn_fused_lstm_cell") return boxed<fused_lstm_cell>(/*replaces_autograd=*/true);
  if (family == "_thnn_fused_gru_cell") return boxed<fused_gru_cell>(/*replaces_autograd=*/true);
  if (family == "_fused_rms_norm") return boxed<decompose>(/*replaces_autograd=*/true);
  return std::nullopt;
}

}  // namespace sharpcheck::devices

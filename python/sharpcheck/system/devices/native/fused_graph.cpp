#include "fused_graph.h"

#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "arguments.h"

namespace sharpcheck::devices {
namespace {

namespace autograd = torch::autograd;

// The backward leaves the kernel through this node. The grads that it hands on cannot be differentiated.
struct InputsNode final : autograd::Node {
  explicit InputsNode(const FusedKernel& kernel) : kernel(kernel) {}

  std::string name() const override { return kernel.node; }

  autograd::variable_list apply(autograd::variable_list&& grads) override {
    if (!c10::GradMode::is_enabled()) return std::move(grads);
    const auto count = static_cast<int64_t>(grads.size());
    return autograd::DelayedError(kernel.second_derivative_error, count).apply(std::move(grads));
  }

  const FusedKernel& kernel;
};

// The backward enters the kernel through this node.
struct ResultsNode final : autograd::Node {
  explicit ResultsNode(const FusedKernel& kernel) : kernel(kernel) {}

  std::string name() const override { return kernel.node; }

  autograd::variable_list apply(autograd::variable_list&& grads) override {
    const std::lock_guard lock(mutex_);
    first_result.unpack(shared_from_this());  // Throws if it has been written since.
    TORCH_CHECK(kernel.backward_error.empty(), kernel.backward_error);
    return std::move(grads);
  }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    first_result.reset_data();
  }

  const FusedKernel& kernel;
  autograd::SavedVariable first_result;
};

// Replaces each tensor that requires grad with an alias whose grad reaches it through `node`.
void route_through(const std::shared_ptr<autograd::Node>& node, torch::jit::Stack& stack, size_t first) {
  for (size_t position = first; position < stack.size(); ++position) {
    replace_tensors(stack[position], [&](const at::Tensor& tensor) {
      if (!tensor.requires_grad()) return tensor;
      node->add_next_edge(autograd::impl::gradient_edge(tensor));
      at::Tensor alias = tensor.tensor_data();
      autograd::set_history(alias, node);
      return alias;
    });
  }
}

}  // namespace

void run_as_fused(const FusedKernel& kernel, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> compute) {
  const size_t first = stack.size() - op.schema().arguments().size();
  bool requires_grad = false;
  for (size_t position = first; position < stack.size(); ++position) {
    for_each_tensor(stack[position], [&](const at::Tensor& tensor) {
      TORCH_CHECK_NOT_IMPLEMENTED(!autograd::isFwGradDefined(tensor), "Trying to use forward AD with ", kernel.op,
                                  " that does not support it.");
      requires_grad |= tensor.requires_grad();
    });
  }
  if (!requires_grad || !c10::GradMode::is_enabled()) return compute();

  route_through(std::shared_ptr<InputsNode>(new InputsNode(kernel), autograd::deleteNode), stack, first);
  compute();
  const std::shared_ptr<ResultsNode> results(new ResultsNode(kernel), autograd::deleteNode);
  route_through(results, stack, first);
  results->first_result = autograd::SavedVariable(stack[first].toTensor(), /*is_output=*/true);
}

}  // namespace sharpcheck::devices

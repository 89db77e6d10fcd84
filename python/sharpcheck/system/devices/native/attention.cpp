// The choice of a backend is that of ATen's native/transformers/cuda/sdp_utils.cpp.
#include "attention.h"

#include <ATen/ExpandUtils.h>

#include "arguments.h"
#include "fused_graph.h"
#include "libtorch.h"

namespace sharpcheck::devices {
namespace {

using Backend = libtorch::AttentionBackend;

enum AttentionArgument { kQuery, kKey, kValue, kMask, kDropout, kIsCausal, kScale, kEnableGqa };

constexpr size_t kAttentionArguments = 1 + (libtorch::kHasGroupedQueries ? kEnableGqa : kScale);
constexpr int64_t kAlignedBytes = 16;
constexpr int64_t kLargestFlashHead = 256;
constexpr int64_t kLargestCudnnHead = 128;

// The tensors' dimensions are batch, head, position and feature.
struct AttentionCall {
  at::Tensor query, key, value;
  std::optional<at::Tensor> attn_mask;
  bool is_causal, enable_gqa;
};

AttentionCall parameters_on(const torch::jit::Stack& stack) {
  const auto given = torch::jit::last(stack, kAttentionArguments);
  return {given[kQuery].toTensor(),  given[kKey].toTensor(),
          given[kValue].toTensor(),  if_given<at::Tensor>(given[kMask]),
          given[kIsCausal].toBool(), libtorch::kHasGroupedQueries && given[kEnableGqa].toBool()};
}

bool suits_fused_kernels(const AttentionCall& call) {
  for (const at::Tensor& tensor : {call.query, call.key, call.value}) {
    if (!tensor.is_cuda() || tensor.dtype() != call.query.dtype()) return false;
    if (tensor.dim() != 4 || tensor.numel() == 0 || tensor.size(0) != call.query.size(0)) return false;
  }
  return call.query.size(3) == call.key.size(3) && (!call.attn_mask || call.attn_mask->dim() > 0);
}

bool is_half_precision(const AttentionCall& call) {
  return call.query.scalar_type() == c10::kHalf || call.query.scalar_type() == c10::kBFloat16;
}

bool has_aligned_heads(const AttentionCall& call) {
  const int64_t alignment = kAlignedBytes / call.query.element_size();
  return call.query.size(3) % alignment == 0 && call.value.size(3) % alignment == 0;
}

bool has_equal_head_counts(const AttentionCall& call) {
  return call.query.size(1) == call.key.size(1) && call.query.size(1) == call.value.size(1);
}

bool has_grouped_heads(const AttentionCall& call) {
  return call.enable_gqa && call.query.size(1) % call.key.size(1) == 0 && call.query.size(1) % call.value.size(1) == 0;
}

bool has_dense_features(const AttentionCall& call, bool ignores_size_one) {
  const bool is_dense = call.query.stride(3) == 1 && call.key.stride(3) == 1 && call.value.stride(3) == 1;
  return (is_dense || (ignores_size_one && call.query.size(3) == 1)) &&
         (!call.attn_mask || call.attn_mask->stride(-1) == 1);
}

bool has_mask_for_cudnn(const AttentionCall& call) {
  if (!call.attn_mask) return true;
  const at::Tensor& mask = *call.attn_mask;
  return !mask.requires_grad() && (mask.dim() == 2 || mask.dim() == 4) &&
         at::is_expandable_to(mask.sizes(),
                              {call.query.size(0), call.query.size(1), call.query.size(2), call.key.size(2)});
}

bool suits_flash(const AttentionCall& call) {
  return is_half_precision(call) && !call.attn_mask && call.query.size(3) == call.value.size(3) &&
         call.query.size(3) <= kLargestFlashHead && (!call.is_causal || call.query.size(2) == call.key.size(2)) &&
         (has_equal_head_counts(call) || (has_grouped_heads(call) && call.key.size(1) == call.value.size(1))) &&
         has_dense_features(call, /*ignores_size_one=*/true);
}

bool suits_efficient(const AttentionCall& call) {
  return (is_half_precision(call) || call.query.scalar_type() == c10::kFloat) && has_aligned_heads(call) &&
         has_equal_head_counts(call) && has_dense_features(call, /*ignores_size_one=*/false);
}

bool suits_cudnn(const AttentionCall& call) {
  return is_half_precision(call) && has_aligned_heads(call) &&
         std::max(call.query.size(3), call.value.size(3)) <= kLargestCudnnHead && has_mask_for_cudnn(call) &&
         (has_equal_head_counts(call) || has_grouped_heads(call)) && has_dense_features(call, /*ignores_size_one=*/true);
}

Backend backend_for(const AttentionCall& call) {
  const bool may_fuse = suits_fused_kernels(call);
  for (const Backend backend : libtorch::enabled_attention_backends()) {
    if (backend == Backend::kMath || (backend == Backend::kFlash && may_fuse && suits_flash(call)) ||
        (backend == Backend::kEfficient && may_fuse && suits_efficient(call)) ||
        (backend == Backend::kCudnn && may_fuse && suits_cudnn(call))) {
      return backend;
    }
  }
  TORCH_CHECK(false, "No available kernel. Aborting execution.");
}

FusedKernel attention_kernel(const std::string& in_op, const std::string& in_node) {
  const std::string op = "_scaled_dot_product_" + in_op + "_attention";
  return {op, "ScaledDotProduct" + in_node + "AttentionBackward0",
          "derivative for aten::" + op + "_backward is not implemented"};
}

const FusedKernel kFlashAttention = attention_kernel("flash", "Flash");
const FusedKernel kEfficientAttention = attention_kernel("efficient", "Efficient");
const FusedKernel kCudnnAttention = attention_kernel("cudnn", "Cudnn");

std::vector<int64_t> strides_of_result(Backend backend, const at::Tensor& query, c10::IntArrayRef sizes) {
  const int64_t heads = sizes[1], length = sizes[2], size = sizes[3];
  if (backend == Backend::kEfficient) return {length * heads * size, size, heads * size, 1};
  // The others follow the query's layout. Flash attention first pads the query, and then returns a slice.
  const int64_t alignment = kAlignedBytes / query.element_size();
  const int64_t padded = (size + alignment - 1) / alignment * alignment;
  if (padded != size) return {heads * length * padded, length * padded, padded, 1};
  return at::infer_dense_strides(sizes, query.strides());
}

// The fused kernels take a mask and `is_causal` together, and the math backend does not.
at::Tensor causal_part_of(const at::Tensor& mask, const AttentionCall& call) {
  const at::Tensor past = mask.new_ones({call.query.size(2), call.key.size(2)}, c10::kBool).tril();
  if (mask.scalar_type() == c10::kBool) return mask.logical_and(past);
  return mask.where(past, -std::numeric_limits<double>::infinity());
}

}  // namespace

void run_attention(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const AttentionCall call = parameters_on(*stack);
  const Backend backend = backend_for(call);
  if (backend == Backend::kMath) return decompose(op, stack);

  if (call.attn_mask) {
    const c10::ScalarType dtype = call.attn_mask->scalar_type();
    // The composite refuses the other dtypes, in the words that it has on every device.
    TORCH_CHECK(backend != Backend::kEfficient || dtype != c10::kFloat || !is_half_precision(call),
                "invalid dtype for bias - should match query's dtype");
    if (call.is_causal) {
      torch::jit::peek(*stack, kMask, kAttentionArguments) = causal_part_of(*call.attn_mask, call);
      torch::jit::peek(*stack, kIsCausal, kAttentionArguments) = false;
    }
  }
  const FusedKernel& kernel = backend == Backend::kFlash     ? kFlashAttention
                              : backend == Backend::kEfficient ? kEfficientAttention
                                                               : kCudnnAttention;
  run_as_fused(kernel, op, *stack, [&] {
    decompose(op, stack);
    const at::Tensor values = stack->back().toTensor();
    const std::vector<int64_t> strides = strides_of_result(backend, call.query, values.sizes());
    stack->back() = values.new_empty_strided(values.sizes(), strides).copy_(values);
  });
}

void report_attention_backend(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const Backend backend = backend_for(parameters_on(*stack));
  torch::jit::drop(*stack, kAttentionArguments);
  stack->emplace_back(static_cast<int64_t>(backend));
}

void compute_attention_with_math() {
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(
      [](const at::Tensor&, const at::Tensor&, const at::Tensor&, const libtorch::Optional<at::Tensor>&,
         auto...) { return static_cast<int64_t>(Backend::kMath); });
}

}  // namespace sharpcheck::devices

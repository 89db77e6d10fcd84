// The choice of a backend is that of ATen's native/transformers/cuda/sdp_utils.cpp.
#include "attention.h"

#include <ATen/ExpandUtils.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/native/transformers/sdp_utils_cpp.h>

#include "fused_graph.h"

namespace sharpcheck::devices {
namespace {

using at::SDPBackend;
using sdp::sdp_params;

enum AttentionArgument { kQuery, kKey, kValue, kMask, kDropout, kIsCausal, kScale, kEnableGqa, kAttentionArguments };

constexpr bool kQuietly = false;
constexpr int64_t kAlignedBytes = 16;
constexpr int64_t kLargestFlashHead = 256;
constexpr int64_t kLargestCudnnHead = 128;

sdp_params parameters_on(const torch::jit::Stack& stack) {
  const auto given = torch::jit::last(stack, kAttentionArguments);
  std::optional<at::Tensor> mask = given[kMask].toOptional<at::Tensor>();
  if (mask && !mask->defined()) mask.reset();
  return {given[kQuery].toTensor(),   given[kKey].toTensor(),    given[kValue].toTensor(),  mask,
          given[kDropout].toDouble(), given[kIsCausal].toBool(), given[kEnableGqa].toBool()};
}

bool suits_fused_kernels(const sdp_params& call) {
  for (const at::Tensor& tensor : {call.query, call.key, call.value}) {
    if (!tensor.is_cuda() || tensor.dtype() != call.query.dtype()) return false;
    if (tensor.dim() != 4 || tensor.numel() == 0) return false;
  }
  return call.query.size(3) == call.key.size(3) && (!call.attn_mask || call.attn_mask->dim() > 0);
}

bool is_half_precision(const sdp_params& call) {
  return call.query.scalar_type() == c10::kHalf || call.query.scalar_type() == c10::kBFloat16;
}

bool has_aligned_heads(const sdp_params& call) {
  const int64_t alignment = kAlignedBytes / call.query.element_size();
  return call.query.size(3) % alignment == 0 && call.value.size(3) % alignment == 0;
}

bool suits_flash(const sdp_params& call) {
  return is_half_precision(call) && !call.attn_mask && call.query.size(3) == call.value.size(3) &&
         call.query.size(3) <= kLargestFlashHead && (!call.is_causal || call.query.size(2) == call.key.size(2)) &&
         sdp::check_batch_size_and_num_heads_dense</*supports_gqa=*/true>(call, kQuietly) &&
         sdp::check_last_dim_stride_equals_1_dense</*ignore_singleton_dim=*/true>(call, kQuietly);
}

bool suits_efficient(const sdp_params& call) {
  return (is_half_precision(call) || call.query.scalar_type() == c10::kFloat) && has_aligned_heads(call) &&
         sdp::check_batch_size_and_num_heads_dense</*supports_gqa=*/false>(call, kQuietly) &&
         sdp::check_last_dim_stride_equals_1_dense</*ignore_singleton_dim=*/false>(call, kQuietly);
}

bool suits_cudnn(const sdp_params& call) {
  return is_half_precision(call) && has_aligned_heads(call) &&
         std::max(call.query.size(3), call.value.size(3)) <= kLargestCudnnHead &&
         sdp::check_attn_mask_shape(call, kQuietly) &&
         sdp::check_batch_size_and_num_heads_dense</*supports_gqa=*/true, false>(call, kQuietly) &&
         sdp::check_last_dim_stride_equals_1_dense</*ignore_singleton_dim=*/true>(call, kQuietly);
}

SDPBackend backend_for(const sdp_params& call) {
  at::Context& context = at::globalContext();
  const bool may_fuse = suits_fused_kernels(call);
  for (const SDPBackend backend : context.sDPPriorityOrder()) {
    if ((backend == SDPBackend::math && context.userEnabledMathSDP()) ||
        (backend == SDPBackend::flash_attention && context.userEnabledFlashSDP() && may_fuse && suits_flash(call)) ||
        (backend == SDPBackend::efficient_attention && context.userEnabledMemEfficientSDP() && may_fuse &&
         suits_efficient(call)) ||
        (backend == SDPBackend::cudnn_attention && context.userEnabledCuDNNSDP() && may_fuse && suits_cudnn(call))) {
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

std::vector<int64_t> strides_of_result(SDPBackend backend, const at::Tensor& query, c10::IntArrayRef sizes) {
  const int64_t heads = sizes[1], length = sizes[2], size = sizes[3];
  if (backend == SDPBackend::efficient_attention) return {length * heads * size, size, heads * size, 1};
  // The others follow the query's layout. Flash attention first pads the query, and then returns a slice.
  const int64_t alignment = kAlignedBytes / query.element_size();
  const int64_t padded = (size + alignment - 1) / alignment * alignment;
  if (padded != size) return {heads * length * padded, length * padded, padded, 1};
  return at::infer_dense_strides(sizes, query.strides());
}

// The fused kernels take a mask and `is_causal` together, and the math backend does not.
at::Tensor causal_part_of(const at::Tensor& mask, const sdp_params& call) {
  const at::Tensor past = mask.new_ones({call.query.size(2), call.key.size(2)}, c10::kBool).tril();
  if (mask.scalar_type() == c10::kBool) return mask.logical_and(past);
  return mask.where(past, -std::numeric_limits<double>::infinity());
}

}  // namespace

void run_attention(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const sdp_params call = parameters_on(*stack);
  const SDPBackend backend = backend_for(call);
  if (backend == SDPBackend::math) return decompose(op, stack);

  if (call.attn_mask) {
    const c10::ScalarType dtype = call.attn_mask->scalar_type();
    // The composite refuses the other dtypes, in the words that it has on every device.
    TORCH_CHECK(backend != SDPBackend::efficient_attention || dtype != c10::kFloat || !is_half_precision(call),
                "invalid dtype for bias - should match query's dtype");
    if (call.is_causal) {
      torch::jit::peek(*stack, kMask, kAttentionArguments) = causal_part_of(*call.attn_mask, call);
      torch::jit::peek(*stack, kIsCausal, kAttentionArguments) = false;
    }
  }
  const FusedKernel& kernel = backend == SDPBackend::flash_attention       ? kFlashAttention
                              : backend == SDPBackend::efficient_attention ? kEfficientAttention
                                                                           : kCudnnAttention;
  run_as_fused(kernel, op, *stack, [&] {
    decompose(op, stack);
    const at::Tensor values = stack->back().toTensor();
    const std::vector<int64_t> strides = strides_of_result(backend, call.query, values.sizes());
    stack->back() = values.new_empty_strided(values.sizes(), strides).copy_(values);
  });
}

void report_attention_backend(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const SDPBackend backend = backend_for(parameters_on(*stack));
  torch::jit::drop(*stack, kAttentionArguments);
  stack->emplace_back(static_cast<int64_t>(backend));
}

void compute_attention_with_math() {
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(
      [](const at::Tensor&, const at::Tensor&, const at::Tensor&, const std::optional<at::Tensor>&, double, bool,
         std::optional<double>, bool) { return static_cast<int64_t>(SDPBackend::math); });
}

}  // namespace sharpcheck::devices

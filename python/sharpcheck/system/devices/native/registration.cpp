#include "registration.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "arguments.h"
#include "attention.h"
#include "cuda_kernels.h"
#include "host_kernel.h"
#include "portable_draws.h"
#include "unsupported.h"

namespace sharpcheck::devices {
namespace {

using c10::DispatchKey;
using c10::KernelFunction;

constexpr const char* kRegistrant = "sharpcheck's virtual GPUs";

// CPU kernels that only touch metadata, or only call other ops. They take GPU tensors as they are.
bool is_device_agnostic(const c10::FunctionSchema& schema) {
  const std::string_view family = family_of(schema);
  if (family == "set") return !schema.overload_name().empty();  // With no source, it makes a CPU storage.
  return is_one_of(family, {"as_strided", "view", "view_as_real", "view_as_complex", "_reshape_alias", "unfold",
                            "resize", "is_set_to", "native_dropout", "_nested_view_from_buffer"});
}

bool is_device_agnostic_when_nested(std::string_view family) {
  return is_one_of(family, {"_to_copy", "copy", "empty_like", "ones_like", "zeros_like", "randn_like", "detach",
                            "native_dropout", "_nested_tensor_size", "_nested_tensor_strides",
                            "_nested_tensor_storage_offsets"});
}

// Composite ops that would reach for a CUDA kernel without going through the dispatcher.
bool runs_whole_on_host(const c10::FunctionSchema& schema) {
  return is_one_of(c10::toString(schema.operator_name()),
                   {"aten::copy_", "aten::convolution", "aten::_convolution", "aten::convolution_backward",
                    "aten::kaiser_window", "aten::kaiser_window.periodic", "aten::kaiser_window.beta",
                    "aten::mode.values", "aten::conj_physical_"});
}

// Public ops that real CUDA lacks.
bool is_cpu_only(std::string_view family) {
  return is_one_of(family, {"histogram", "_histogramdd_bin_edges", "_histogramdd_from_bin_cts",
                            "_histogramdd_from_bin_tensors", "_add_relu", "from_file", "to_mkldnn"});
}

void refuse_as_cuda_does(const c10::OperatorHandle& op, torch::jit::Stack*) {
  C10_THROW_ERROR(NotImplementedError,
                  c10::str("Could not run '", op.operator_name(), "' with arguments from the 'CUDA' backend."));
}

void refuse_as_unsupported(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack*) {
  throw_unsupported(c10::str(op.operator_name(), " for the ", keys.highestPriorityTypeId(), " backend"));
}

KernelFunction unsupported_kernel() {
  return KernelFunction::makeFromBoxedFunction<refuse_as_unsupported>();
}

KernelFunction unchanged_cpu_kernel() {
  return KernelFunction::makeFromBoxedFunction<call_cpu_kernel>();
}

KernelFunction host_kernel(const c10::FunctionSchema& schema) {
  return KernelFunction::makeFromBoxedFunctor(std::make_unique<HostKernel>(schema));
}

// Dropping a handle would undo its registration.
void keep(c10::RegistrationHandleRAII handle) {
  static auto* handles = new std::vector<c10::RegistrationHandleRAII>;
  handles->push_back(std::move(handle));
}

void set_kernel(const c10::OperatorHandle& op, DispatchKey key, KernelFunction kernel) {
  keep(c10::Dispatcher::singleton().registerImpl(op.operator_name(), key, std::move(kernel), {}, nullptr, kRegistrant));
}

void register_dense(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const auto set = [&](KernelFunction kernel) { set_kernel(op, DispatchKey::CUDA, std::move(kernel)); };
  if (const auto special = cuda_kernel_for(schema)) {
    set(special->function);
    if (special->replaces_autograd) set_kernel(op, DispatchKey::AutogradCUDA, special->function);
  } else if (const auto draw = portable_draw_for(schema)) {
    set(*draw);
  } else if (op.hasKernelForDispatchKey(DispatchKey::CPU) || runs_whole_on_host(schema)) {
    set(is_cpu_only(family_of(schema)) ? KernelFunction::makeFromBoxedFunction<refuse_as_cuda_does>()
        : is_device_agnostic(schema)   ? unchanged_cpu_kernel()
                                       : host_kernel(schema));
  } else if (op.hasKernelForDispatchKey(DispatchKey::CUDA)) {
    // A CUDA build's shortcut for a composite op, as with _foreach_add, gives way to the composite.
    set(op.hasComputedKernelForDispatchKey(DispatchKey::CPU) ? unchanged_cpu_kernel() : unsupported_kernel());
  }
}

// The transformer's fast path packs padded batches into nested tensors.
void register_nested(const c10::OperatorHandle& op) {
  if (op.hasKernelForDispatchKey(DispatchKey::NestedTensorCPU)) {
    const bool agnostic = is_device_agnostic_when_nested(family_of(op.schema()));
    set_kernel(op, DispatchKey::NestedTensorCUDA, agnostic ? unchanged_cpu_kernel() : host_kernel(op.schema()));
  } else if (op.hasKernelForDispatchKey(DispatchKey::NestedTensorCUDA)) {
    set_kernel(op, DispatchKey::NestedTensorCUDA, unsupported_kernel());
  }
}

// Those of the COO layout. An op that has none for the CPU has none for CUDA either, and the dispatcher says so.
void register_sparse(const c10::OperatorHandle& op) {
  const bool is_about_pinning = is_one_of(family_of(op.schema()), {"is_pinned", "_pin_memory"});
  if (op.hasKernelForDispatchKey(DispatchKey::SparseCPU) && !is_about_pinning) {
    set_kernel(op, DispatchKey::SparseCUDA, host_kernel(op.schema()));
  }
}

// The dispatcher warns when a kernel is overridden, which here is the purpose.
struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

void register_kernels() {
  IgnoreWarnings handler;
  const c10::WarningUtils::WarningHandlerGuard quiet(&handler);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const auto unsupported_keys = {DispatchKey::SparseCsrCUDA, DispatchKey::QuantizedCUDA};

  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten") continue;
    register_dense(*op);
    register_nested(*op);
    register_sparse(*op);
    for (const DispatchKey key : unsupported_keys) {
      if (op->hasKernelForDispatchKey(key)) set_kernel(*op, key, unsupported_kernel());
    }
  }
  for (const DispatchKey key : unsupported_keys) {
    keep(dispatcher.registerFallback(key, unsupported_kernel(), kRegistrant));
  }
  keep(dispatcher.registerFallback(DispatchKey::CUDA, unsupported_kernel(), kRegistrant));
  keep(dispatcher.registerFallback(DispatchKey::NestedTensorCUDA, unsupported_kernel(), kRegistrant));
  compute_attention_with_math();
}

}  // namespace sharpcheck::devices

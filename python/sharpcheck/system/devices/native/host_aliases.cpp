#include "host_aliases.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/core/CPUAllocator.h>

#include "libtorch.h"
#include "memory.h"
#include "unsupported.h"

namespace sharpcheck::devices {
namespace {

// Reaches protected members of TensorImpl. The public ways refuse to change a device, or a detached tensor's shape.
struct TensorInternals : c10::TensorImpl {
  static void set_storage(c10::TensorImpl& tensor, c10::Storage storage) {
    const c10::Device device = storage.device();
    tensor.*&TensorInternals::storage_ = std::move(storage);
    set_device(tensor, device);
  }

  static void set_device(c10::TensorImpl& tensor, c10::Device device) {
    if (tensor.device() == device) return;
    tensor._change_backend_component_keys(device);
    tensor.*&TensorInternals::device_opt_ = device;
  }

  // Sizes, strides, offset, dtype and names.
  static void copy_shape(const c10::TensorImpl& source, c10::TensorImpl& target) {
    const c10::Device device = target.device();
    copy_generic_tensor_metadata(&source, &target);
    target.*&TensorInternals::device_opt_ = device;
    target.*&TensorInternals::numel_ = source.*&TensorInternals::numel_;  // libtorch 2.1 leaves it out.
  }
};

// A new tensor that reads `storage` as `model` reads its own.
at::Tensor tensor_like(const at::Tensor& model, c10::Storage storage) {
  const c10::DispatchKeySet keys = model.key_set() - c10::python_ks;
  const c10::Device device = storage.device();
  at::Tensor tensor;
  if (model.is_nested()) {
    const auto* nested = at::native::get_nested_tensor_impl(model);
    tensor = at::detail::make_tensor<at::native::NestedTensorImpl>(
        std::move(storage), keys, model.dtype(), nested->get_nested_sizes(), nested->get_nested_strides(),
        nested->get_storage_offsets());
  } else {
    tensor = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, std::move(storage), keys, model.dtype());
    TensorInternals::copy_shape(*model.unsafeGetTensorImpl(), *tensor.unsafeGetTensorImpl());
  }
  tensor.unsafeGetTensorImpl()->_change_backend_component_keys(device);
  return tensor;
}

at::SparseTensorImpl& sparse_parts(const at::Tensor& tensor) {
  return *static_cast<at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
}

// Gives `target` the shape of `model`, and these indices and values.
void fill_sparse(const at::Tensor& target, const at::Tensor& model, at::Tensor indices, at::Tensor values) {
  at::SparseTensorImpl& parts = sparse_parts(target);
  const at::SparseTensorImpl& shape = sparse_parts(model);
  if (&parts != &shape) TensorInternals::copy_shape(shape, parts);
  TensorInternals::set_device(parts, values.device());
  parts.sparse_dim_ = shape.sparse_dim_;
  parts.dense_dim_ = shape.dense_dim_;
  parts.coalesced_ = shape.coalesced_;
  parts.indices_ = std::move(indices);
  parts.values_ = std::move(values);
}

void require_plain_layout(const at::Tensor& tensor) {
  if (tensor.is_quantized()) throw_unsupported("A quantized tensor");
  if (tensor.layout() != c10::kStrided) throw_unsupported(c10::str("A tensor with the layout ", tensor.layout()));
}

bool same_shape(const at::Tensor& first, const at::Tensor& second) {
  return first.sizes() == second.sizes() && first.strides() == second.strides() &&
         first.storage_offset() == second.storage_offset() && first.dtype() == second.dtype() &&
         !first.has_names() && !second.has_names();
}

}  // namespace

void HostAliases::Index::add(const void* address) {
  if (first_.size() < kScanned) return first_.push_back(address);
  if (!rest_) rest_ = std::make_unique<std::unordered_map<const void*, size_t>>();
  rest_->emplace(address, kScanned + rest_->size());
}

std::optional<size_t> HostAliases::Index::find(const void* address) const {
  for (size_t position = 0; position < first_.size(); ++position) {
    if (first_[position] == address) return position;
  }
  if (!rest_) return std::nullopt;
  const auto found = rest_->find(address);
  return found == rest_->end() ? std::nullopt : std::optional(found->second);
}

at::Tensor HostAliases::alias(const at::Tensor& tensor, bool written) {
  if (!tensor.is_cuda()) {
    if (tensor.has_storage()) cpu_argument_storages_.add(tensor.storage().unsafeGetStorageImpl());
    if (tensor.is_sparse()) {
      for (const at::Tensor& part : {sparse_parts(tensor).indices_, sparse_parts(tensor).values_}) alias(part, false);
    }
    return tensor;
  }
  if (const auto known = original_tensors_.find(tensor.unsafeGetTensorImpl())) {
    tensors_[*known].written |= written;
    if (written && !tensor.is_sparse()) alias(tensor.storage(), true);
    return tensors_[*known].host;
  }
  at::Tensor host =
      tensor.is_sparse() ? alias_of_sparse(tensor, written) : tensor_like(tensor, alias(tensor.storage(), written));
  original_tensors_.add(tensor.unsafeGetTensorImpl());
  host_tensors_.add(host.unsafeGetTensorImpl());
  tensors_.push_back({tensor, host, written});
  return host;
}

at::Tensor HostAliases::alias_of_sparse(const at::Tensor& tensor, bool written) {
  at::Tensor host =
      at::detail::make_tensor<at::SparseTensorImpl>(c10::DispatchKeySet(c10::DispatchKey::SparseCPU), tensor.dtype());
  const at::SparseTensorImpl& parts = sparse_parts(tensor);
  fill_sparse(host, tensor, alias(parts.indices_, written), alias(parts.values_, written));
  return host;
}

void HostAliases::take_sparse_parts(const at::Tensor& target, const at::Tensor& host, c10::Device device) {
  const at::SparseTensorImpl& parts = sparse_parts(host);
  fill_sparse(target, host, adopt(parts.indices_, device), adopt(parts.values_, device));
}

const c10::Storage& HostAliases::alias(const c10::Storage& storage, bool written) {
  c10::StorageImpl* original = storage.unsafeGetStorageImpl();
  // Asking for memory to write to would copy a storage that is copy-on-write.
  void* memory = written ? original->mutable_data() : const_cast<void*>(original->data());
  if (const auto known = original_storages_.find(original)) {
    storages_[*known].host.set_data_ptr_noswap(c10::DataPtr(memory, c10::kCPU));
    return storages_[*known].host;
  }
  c10::Storage host(c10::Storage::use_byte_size_t(), original->nbytes(),
                    c10::DataPtr(memory, c10::kCPU), c10::GetCPUAllocator(), original->resizable());
  original_storages_.add(original);
  host_storages_.add(host.unsafeGetStorageImpl());
  storages_.push_back({original, std::move(host)});
  return storages_.back().host;
}

void HostAliases::write_back() {
  for (auto& [original, host] : storages_) {
    // An alias only borrows its memory, unless the kernel has resized it.
    if (host.data_ptr().get_context() == nullptr) continue;
    c10::DataPtr memory = host.set_data_ptr(c10::DataPtr(host.mutable_data(), c10::kCPU));
    original->set_data_ptr_noswap(moved_to_gpu(std::move(memory), host.nbytes(), original->device()));
    original->set_nbytes(host.nbytes());
  }
  for (auto& [original, host, written] : tensors_) {
    if (!written || original.is_nested()) continue;
    if (original.is_sparse()) {
      take_sparse_parts(original, host, original.device());
      continue;
    }
    c10::TensorImpl& target = *original.unsafeGetTensorImpl();
    if (!same_shape(original, host)) TensorInternals::copy_shape(*host.unsafeGetTensorImpl(), target);
    if (original.is_conj() != host.is_conj()) target._set_conj(host.is_conj());
    if (original.is_neg() != host.is_neg()) target._set_neg(host.is_neg());
    const auto known = host_storages_.find(host.storage().unsafeGetStorageImpl());
    if (known && storages_[*known].original == original.storage().unsafeGetStorageImpl()) continue;
    replaced_storages_.push_back(original.storage());
    TensorInternals::set_storage(target, adopt(host.storage(), original.device()));
  }
}

at::Tensor HostAliases::adopt(const at::Tensor& result, c10::Device device) {
  if (const auto known = host_tensors_.find(result.unsafeGetTensorImpl())) return tensors_[*known].original;
  if (device.is_cpu()) return result;
  if (result.is_sparse()) {
    take_sparse_parts(result, result, device);
    return result;
  }
  require_plain_layout(result);
  if (cpu_argument_storages_.find(result.storage().unsafeGetStorageImpl())) return adopt(result.clone(), device);
  // The kernel made this tensor, so nothing else has seen it yet.
  TensorInternals::set_storage(*result.unsafeGetTensorImpl(), adopt(result.storage(), device));
  return result;
}

c10::Storage HostAliases::adopt(const c10::Storage& storage, c10::Device device) {
  c10::StorageImpl* impl = storage.unsafeGetStorageImpl();
  if (const auto known = host_storages_.find(impl)) {
    return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storages_[*known].original);
  }
  // Two results may share it.
  if (c10::DataPtr& memory = libtorch::data_ptr_of(*impl); memory.device() != device) {
    memory = moved_to_gpu(std::move(memory), impl->nbytes(), device);
  }
  impl->set_allocator(gpu_allocator(device.index()));
  return storage;
}

}  // namespace sharpcheck::devices

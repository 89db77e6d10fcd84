// Shows C# tensors to Python without a copy. Python gets aliases where it can: a tensor with a Python object attached
// needs the GIL to be freed, and .NET frees tensors on its finalizer thread.
#include "tensor_views.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "identities.h"

namespace sharpcheck {
namespace {

// Smaller ones, and vectors such as BatchNorm's statistics, which change with no new version, are always read.
constexpr int64_t kFewestStampedElements = 4096;
// The twin of a storage of this size is freed at the next call. Looking for the others visits all that are alive.
constexpr size_t kLargeBytes = 1 << 17;
constexpr size_t kFewestCallsBetweenSweeps = 64;
constexpr size_t kTensorsSweptPerCall = 16;

struct Shown {
  int64_t id;
  uint32_t version;
  bool requires_grad, is_leaf, is_parameter;
  at::Tensor alias;
  Object grad, view;
};

struct State {
  Identities<c10::TensorImpl, c10::UndefinedTensorImpl> tensors;
  Identities<c10::StorageImpl> storages, large_storages{/*first=*/int64_t{1} << 48};
  std::unordered_map<int64_t, Stamp> stamps;
  // A call's return shows its arguments again, in the same order, and most have not changed.
  std::vector<Shown> shown, shown_before;
  size_t next_before = 0, calls_since_sweep = 0;
  Object make_view, make_unaligned_view;
};

// Never destroyed: .NET threads may still free tensors while the process exits.
State& views = *new State;

bool is_plain(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && tensor.has_storage() && !tensor.is_nested() && !tensor.has_names();
}

bool shows(const at::Tensor& alias, const at::Tensor& tensor) {
  return is_plain(tensor) && is_plain(alias) && alias.is_alias_of(tensor) && alias.dtype() == tensor.dtype() &&
         alias.storage_offset() == tensor.storage_offset() && alias.sizes() == tensor.sizes() &&
         alias.strides() == tensor.strides();
}

const Shown* shown_before(int64_t id) {
  constexpr size_t kLookAhead = 8;
  const size_t end = std::min(views.shown_before.size(), views.next_before + kLookAhead);
  for (size_t at = views.next_before; at < end; ++at) {
    if (views.shown_before[at].id == id) {
      views.next_before = at + 1;
      return &views.shown_before[at];
    }
  }
  return nullptr;
}

Object describe(const at::Tensor& tensor, bool is_parameter, bool with_grad) {
  if (!tensor.defined()) return Object::none();
  Object grad = with_grad && keeps_grad(tensor) ? describe(tensor.grad(), false, false) : Object::none();
  const int64_t id = identify(tensor);
  const uint32_t version = tensor.is_inference() ? 0 : tensor._version();
  const bool requires_grad = tensor.requires_grad(), is_leaf = tensor.is_leaf();
  if (const Shown* old = shown_before(id); old && old->version == version && old->grad.get() == grad.get() &&
      old->requires_grad == requires_grad && old->is_leaf == is_leaf && old->is_parameter == is_parameter &&
      shows(old->alias, tensor)) {
    return views.shown.emplace_back(*old).view;
  }
  at::Tensor alias = tensor.variable_data();
  // A tensor over a C# array is aligned to 8 bytes only, and would crash the kernels that compare it.
  const bool is_unaligned = alias.scalar_type() == c10::kComplexDouble && alias.layout() == c10::kStrided &&
                            reinterpret_cast<uintptr_t>(alias.const_data_ptr()) % alias.element_size();
  Object made = (is_unaligned ? views.make_unaligned_view : views.make_view)(
      {Object::integer(id).get(), Object::integer(storage_id(tensor)).get(), wrap(alias).get(),
       Object::flag(requires_grad).get(), Object::flag(is_leaf).get(), grad.get(), Object::flag(is_parameter).get()});
  if (!is_unaligned) {
    views.shown.push_back({id, version, requires_grad, is_leaf, is_parameter, std::move(alias), std::move(grad), made});
  }
  return made;
}

Object list_of(const std::vector<int64_t>& numbers) {
  Object list(PyList_New(0));
  for (const int64_t number : numbers) check(PyList_Append(list.get(), Object::integer(number).get()));
  return list;
}

}  // namespace

int64_t identify(const at::Tensor& tensor) {
  const int64_t id = views.tensors.of(tensor.getIntrusivePtr());
  if (is_plain(tensor) && tensor.dim() > 1 && tensor.numel() >= kFewestStampedElements && !tensor.is_inference()) {
    const auto version = static_cast<uint32_t>(tensor._version());
    if (Stamp& stamp = views.stamps[id]; stamp.version != version) (stamp = Stamp{}).version = version;
  } else if (!views.stamps.empty()) {
    views.stamps.erase(id);
  }
  return id;
}

int64_t storage_id(const at::Tensor& tensor) {
  if (!tensor.has_storage()) return 0;
  auto* storage = tensor.storage().unsafeGetStorageImpl();
  // A storage can be resized, and must keep its number.
  if (const auto known = views.storages.find(storage)) return known;
  const bool is_large = storage->nbytes() >= kLargeBytes || views.large_storages.find(storage);
  return (is_large ? views.large_storages : views.storages).of(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage));
}

Stamp* stamp_of(int64_t id) {
  const auto found = views.stamps.find(id);
  return found == views.stamps.end() ? nullptr : &found->second;
}

Object view_of(const at::Tensor& tensor, bool is_parameter) { return describe(tensor, is_parameter, true); }

void begin_event() {
  views.shown_before.swap(views.shown);
  views.shown.clear();
  views.next_before = 0;
}

Object take_freed_after_views() {
  begin_event();
  return take_freed(nullptr);
}

Object describe_with(Arguments arguments) {
  views.make_view = Object::borrowed(arguments[0]);
  views.make_unaligned_view = Object::borrowed(arguments[1]);
  return Object::none();
}

Object view(Arguments arguments) { return view_of(at_address<const at::Tensor>(arguments[0]), false); }

Object leaves(Arguments) {
  Object list(PyList_New(0));
  for (auto& impl : views.tensors.alive()) {
    const at::Tensor tensor(std::move(impl));
    if (tensor.requires_grad() && keeps_grad(tensor)) check(PyList_Append(list.get(), view_of(tensor, false).get()));
  }
  return list;
}

Object take_freed(Arguments) {
  views.shown_before.clear();
  std::vector<int64_t> storages = views.large_storages.take_freed();
  const size_t interval = std::max(kFewestCallsBetweenSweeps, views.tensors.size() / kTensorsSweptPerCall);
  if (storages.empty() && ++views.calls_since_sweep < interval) return Object::none();
  views.calls_since_sweep = 0;
  const std::vector<int64_t> tensors = views.tensors.take_freed(), small = views.storages.take_freed();
  for (const int64_t id : tensors) views.stamps.erase(id);
  storages.insert(storages.end(), small.begin(), small.end());
  return Object(PyTuple_Pack(2, list_of(tensors).get(), list_of(storages).get()));
}

}  // namespace sharpcheck

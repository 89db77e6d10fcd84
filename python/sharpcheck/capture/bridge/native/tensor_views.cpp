// Shows C# tensors to Python without a copy. Python gets aliases where it can: a tensor with a Python object attached
// needs the GIL to be freed, and .NET frees tensors on its finalizer thread.
#include "tensor_views.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "identities.h"

namespace sharpcheck {
namespace {

// Smaller ones, and vectors such as BatchNorm's statistics, which change with no new version, are always read.
constexpr int64_t kFewestStampedElements = 4096;
// Storages of this size are watched closely, so that their twins are soon freed too.
constexpr size_t kLargeBytes = 1 << 17;
constexpr size_t kLargeWatchedPerCall = 256;
// A sweep waits until enough calls have been made, or enough bytes been freed, to pay for the tensors that it visits.
constexpr size_t kFewestCallsBetweenSweeps = 64;
constexpr size_t kTensorsSweptPerCall = 8, kBytesPerTensorSwept = 256;

using Tensors = Identities<c10::TensorImpl, c10::UndefinedTensorImpl>;

// Of some large storages. Their own tensors, and those whose graphs held them, are no older than the first one.
struct Large {
  size_t bytes = 0;
  int64_t first_tensor = INT64_MAX;
};

struct Shown {
  int64_t id;
  uint32_t version;
  bool requires_grad, is_leaf, is_parameter;
  at::Tensor alias;
  Object grad, view;
};

struct State {
  Tensors tensors;
  // The results that keep their grads, by the node that each had when it was shown.
  std::unordered_map<const torch::autograd::Node*, Tensors> retaining;
  Identities<c10::StorageImpl> storages, large_storages{/*first=*/int64_t{1} << 48};
  std::unordered_map<int64_t, Stamp> stamps;
  // A call's return shows its arguments again, in the same order, and most have not changed.
  std::vector<Shown> shown, shown_before;
  // Those of the latest event, which the host keeps alive for as long as that lasts.
  std::vector<c10::TensorImpl*> in_event;
  size_t next_before = 0, calls_since_sweep = 0, calls_since_watch = 0;
  std::unordered_map<int64_t, Large> large;
  // Since the last sweep.
  Large freed;
  std::vector<int64_t> freed_storages;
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

void add_if_leaf(const Object& list, const at::Tensor& tensor) {
  if (tensor.requires_grad() && keeps_grad(tensor)) check(PyList_Append(list.get(), describe(tensor, false, true).get()));
}

void watch_large_storages() {
  views.calls_since_watch = 0;
  for (const int64_t id : views.large_storages.take_freed()) {
    const Large one = views.large.extract(id).mapped();
    views.freed = {views.freed.bytes + one.bytes, std::min(views.freed.first_tensor, one.first_tensor)};
    views.freed_storages.push_back(id);
  }
}

void forget_freed_results() {
  for (auto each = views.retaining.begin(); each != views.retaining.end();) {
    each->second.take_freed();
    each = each->second.size() ? std::next(each) : views.retaining.erase(each);
  }
}

Object list_of(const std::vector<int64_t>& numbers) {
  Object list(PyList_New(0));
  for (const int64_t number : numbers) check(PyList_Append(list.get(), Object::integer(number).get()));
  return list;
}

}  // namespace

int64_t identify(const at::Tensor& tensor) {
  const int64_t id = views.tensors.of(tensor.getIntrusivePtr());
  if (tensor.retains_grad()) views.retaining[torch::autograd::impl::grad_fn_unsafe(tensor)].of(tensor.getIntrusivePtr());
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
  if (const auto known = views.large_storages.find(storage)) return known;
  const auto held = c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage);
  if (storage->nbytes() < kLargeBytes) return views.storages.of(held);
  const int64_t id = views.large_storages.of(held);
  views.large[id] = {storage->nbytes(), views.tensors.find(tensor.unsafeGetTensorImpl())};
  return id;
}

Stamp* stamp_of(int64_t id) {
  const auto found = views.stamps.find(id);
  return found == views.stamps.end() ? nullptr : &found->second;
}

Object view_of(const at::Tensor& tensor, bool is_parameter) {
  if (tensor.defined()) views.in_event.push_back(tensor.unsafeGetTensorImpl());
  return describe(tensor, is_parameter, true);
}

void begin_event() {
  views.shown_before.swap(views.shown);
  views.shown.clear();
  views.in_event.clear();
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
  for (auto& impl : views.tensors.alive()) add_if_leaf(list, at::Tensor(std::move(impl)));
  return list;
}

Object reached_leaves(Arguments) {
  using torch::autograd::Node;
  Object list(PyList_New(0));
  std::unordered_set<const void*> seen;
  std::vector<const Node*> pending;
  const auto reach_node = [&](const Node* node) {
    if (node && seen.insert(node).second) pending.push_back(node);
  };
  const auto reach = [&](const at::Tensor& tensor) {
    const c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
    if (views.tensors.find(impl) && seen.insert(impl).second) add_if_leaf(list, tensor);
  };
  for (c10::TensorImpl* impl : views.in_event) {
    const at::Tensor root(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
    reach(root);
    reach_node(torch::autograd::impl::grad_fn_unsafe(root));
  }
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (const auto* end = dynamic_cast<const torch::autograd::AccumulateGrad*>(node)) reach(end->variable);
    if (const auto results = views.retaining.find(node); results != views.retaining.end()) {
      for (auto& impl : results->second.alive()) reach(at::Tensor(std::move(impl)));
    }
    for (const auto& edge : node->next_edges()) reach_node(edge.function.get());
  }
  return list;
}

Object take_freed(Arguments) {
  views.shown_before.clear();
  if (++views.calls_since_watch > views.large_storages.size() / kLargeWatchedPerCall) watch_large_storages();
  const bool is_time = ++views.calls_since_sweep >= std::max(kFewestCallsBetweenSweeps, views.tensors.size() / kTensorsSweptPerCall);
  const Large& freed = views.freed;
  if (!is_time && !(freed.bytes && freed.bytes >= views.tensors.count_from(freed.first_tensor) * kBytesPerTensorSwept)) return Object::none();
  const std::vector<int64_t> tensors = views.tensors.take_freed(is_time ? 0 : freed.first_tensor);
  for (const int64_t id : tensors) views.stamps.erase(id);
  std::vector<int64_t> storages = std::exchange(views.freed_storages, {});
  views.freed = {};
  if (is_time) {
    views.calls_since_sweep = 0;
    forget_freed_results();
    const std::vector<int64_t> small = views.storages.take_freed();
    storages.insert(storages.end(), small.begin(), small.end());
  }
  return Object(PyTuple_Pack(2, list_of(tensors).get(), list_of(storages).get()));
}

}  // namespace sharpcheck

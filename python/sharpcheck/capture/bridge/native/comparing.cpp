// Comparisons that allocate nothing. Each answers only where it is sure, and checks/values.py decides the rest.
#include "comparing.h"

#include <c10/util/bit_cast.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "tensor_views.h"

#define FOR_EACH_PROCESSOR __attribute__((target_clones("default", "avx2", "avx512f")))

namespace sharpcheck {
namespace {

bool gpus_are_virtual = false;

bool are_alike(const at::Tensor& one, const at::Tensor& other) {
  return is_readable(one) && is_readable(other) && one.dtype() == other.dtype() && one.device() == other.device() &&
         one.sizes() == other.sizes();
}

// Whether both are one run of memory, with their elements in the same order.
bool lie_alike(const at::Tensor& one, const at::Tensor& other) {
  return (one.is_contiguous() && other.is_contiguous()) ||
         (one.is_non_overlapping_and_dense() && one.strides() == other.strides());
}

bool same_from(const at::Tensor& one, const at::Tensor& other, const char* ours, const char* theirs, int64_t dim) {
  const int64_t width = one.element_size();
  if (dim == one.dim()) return std::memcmp(ours, theirs, width) == 0;
  const int64_t size = one.size(dim), our_step = one.stride(dim) * width, their_step = other.stride(dim) * width;
  if (dim + 1 == one.dim() && our_step == width && their_step == width) {
    return std::memcmp(ours, theirs, size * width) == 0;
  }
  for (int64_t at = 0; at < (our_step || their_step ? size : 1); ++at) {
    if (!same_from(one, other, ours + at * our_step, theirs + at * their_step, dim + 1)) return false;
  }
  return true;
}

// With the strides in falling order, a permuted view is read a row at a time.
bool same_strided(const at::Tensor& one, const at::Tensor& other) {
  c10::SmallVector<int64_t, 6> order(one.dim());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return one.stride(a) > one.stride(b); });
  const at::Tensor ours = one.variable_data().permute(order), theirs = other.variable_data().permute(order);
  const auto start = [](const at::Tensor& tensor) { return static_cast<const char*>(tensor.const_data_ptr()); };
  return same_from(ours, theirs, start(one), start(other), 0);
}

bool same_bits(const at::Tensor& one, const at::Tensor& other) {
  if (one.numel() == 0) return true;
  if (one.const_data_ptr() == other.const_data_ptr() && one.strides() == other.strides()) return true;
  if (lie_alike(one, other)) return std::memcmp(one.const_data_ptr(), other.const_data_ptr(), one.nbytes()) == 0;
  return same_strided(one, other);
}

bool holds_for(const Stamp& stamp, const at::Tensor& twin) {
  return stamp.twin && stamp.twin->_unsafe_get_target() == twin.unsafeGetTensorImpl() &&
         stamp.twin_version == twin._version() && stamp.twin_memory == twin.const_data_ptr();
}

void renew(Stamp* stamp, const at::Tensor& twin) {
  if (!stamp || twin.is_inference()) return;
  stamp->twin.emplace(twin.getIntrusivePtr());
  stamp->twin_version = twin._version();
  stamp->twin_memory = twin.const_data_ptr();
}

bool are_dense_floats(const at::Tensor& one, const at::Tensor& other) {
  return are_alike(one, other) && one.scalar_type() == c10::kFloat && lie_alike(one, other);
}

// The most by which an element's error exceeds what it is allowed. NaN if any element is not finite.
FOR_EACH_PROCESSOR float worst_of(const float* ours, const float* theirs, int64_t count, float relative) {
  float worst = 0, poison = 0;
#pragma omp simd reduction(max : worst) reduction(+ : poison)
  for (int64_t at = 0; at < count; ++at) {
    const float beyond = std::fabs(ours[at] - theirs[at]) - relative * std::fabs(theirs[at]);
    worst = beyond > worst ? beyond : worst;
    poison += beyond * 0;
  }
  return worst + poison;
}

FOR_EACH_PROCESSOR float worst_update(
    const float* ours, const float* theirs, const float* before, int64_t count, float relative, float of_weight) {
  float worst = 0, poison = 0;
#pragma omp simd reduction(max : worst) reduction(+ : poison)
  for (int64_t at = 0; at < count; ++at) {
    const float now = std::fabs(theirs[at]), then = std::fabs(before[at]);
    const float allowed = relative * std::fabs(theirs[at] - before[at]) + of_weight * (now > then ? now : then);
    const float beyond = std::fabs(ours[at] - theirs[at]) - allowed;
    worst = beyond > worst ? beyond : worst;
    poison += beyond * 0;
  }
  return worst + poison;
}

// As integers, magnitudes keep their order, and those that are not finite come last.
FOR_EACH_PROCESSOR float largest_of(const int32_t* bits, int64_t count) {
  int32_t most = 0;
#pragma omp simd reduction(max : most)
  for (int64_t at = 0; at < count; ++at) {
    const int32_t size = bits[at] & 0x7fffffff;
    most = size > most ? size : most;
  }
  return c10::bit_cast<float>(most);
}

// How many more of the elements that are not zero reach the bound than fall short of it.
FOR_EACH_PROCESSOR int64_t lead_of(const float* elements, int64_t count, float bound) {
  int64_t lead = 0;
#pragma omp simd reduction(+ : lead)
  for (int64_t at = 0; at < count; ++at) {
    const float size = std::fabs(elements[at]);
    lead += 2 * (size > bound) - (size > 0);
  }
  return lead;
}

Object finite_or_none(float number) { return std::isfinite(number) ? Object(PyFloat_FromDouble(number)) : Object::none(); }

}  // namespace

Object read_gpus_in_place(Arguments) {
  gpus_are_virtual = true;
  return Object::none();
}

bool is_readable(const at::Tensor& tensor) {
  return (tensor.is_cpu() || (gpus_are_virtual && tensor.is_cuda())) && tensor.layout() == c10::kStrided &&
         tensor.has_storage() && !(tensor.has_names() || tensor.is_conj() || tensor.is_neg() || tensor.is_nested() ||
                                   tensor.is_quantized() || tensor._is_zerotensor());
}

bool agree(int64_t id, const at::Tensor& data, bool requires_grad, const at::Tensor& twin) {
  if (requires_grad != twin.requires_grad() || !are_alike(data, twin)) return false;
  Stamp* stamp = stamp_of(id);
  if (stamp && !twin.is_inference() && holds_for(*stamp, twin)) return true;
  const bool is_same = same_bits(data, twin);
  if (is_same) renew(stamp, twin);
  return is_same;
}

bool holds_zeros(int64_t id, const at::Tensor& data) {
  Stamp* stamp = stamp_of(id);
  if (stamp && stamp->is_zero) return true;
  const bool is_zero = are_dense_floats(data, data) &&
                       largest_of(static_cast<const int32_t*>(data.const_data_ptr()), data.numel()) == 0;
  if (stamp) stamp->is_zero = is_zero;
  return is_zero;
}

Object agrees(Arguments arguments) {
  const int64_t id = PyLong_AsLongLong(arguments[0]);
  return Object::flag(agree(id, unwrap(arguments[1]), arguments[2] == Py_True, unwrap(arguments[3])));
}

Object is_zero(Arguments arguments) { return Object::flag(holds_zeros(PyLong_AsLongLong(arguments[0]), unwrap(arguments[1]))); }

Object excess(Arguments arguments) {
  const at::Tensor &data = unwrap(arguments[0]), &twin = unwrap(arguments[1]);
  if (!are_dense_floats(data, twin)) return Object::none();
  const auto *ours = data.const_data_ptr<float>(), *theirs = twin.const_data_ptr<float>();
  const auto relative = static_cast<float>(PyFloat_AsDouble(arguments[3]));
  if (arguments[2] == Py_None) return finite_or_none(worst_of(ours, theirs, data.numel(), relative));
  const at::Tensor& before = unwrap(arguments[2]);
  if (!are_dense_floats(twin, before)) return Object::none();
  const auto of_weight = static_cast<float>(PyFloat_AsDouble(arguments[4]));
  return finite_or_none(worst_update(ours, theirs, before.const_data_ptr<float>(), data.numel(), relative, of_weight));
}

Object largest(Arguments arguments) {
  const at::Tensor& tensor = unwrap(arguments[0]);
  if (!are_dense_floats(tensor, tensor)) return Object::none();
  return finite_or_none(largest_of(static_cast<const int32_t*>(tensor.const_data_ptr()), tensor.numel()));
}

Object median_exceeds(Arguments arguments) {
  const at::Tensor& tensor = unwrap(arguments[0]);
  const auto bound = static_cast<float>(PyFloat_AsDouble(arguments[1]));
  return Object::flag(are_dense_floats(tensor, tensor) && lead_of(tensor.const_data_ptr<float>(), tensor.numel(), bound) > 0);
}

Object overwrite(Arguments arguments) {
  const at::Tensor &twin = unwrap(arguments[1]), &data = unwrap(arguments[2]);
  if (!are_alike(twin, data) || !lie_alike(twin, data)) return Object::flag(false);
  if (data.numel()) std::memmove(twin.mutable_data_ptr(), data.const_data_ptr(), data.nbytes());
  renew(stamp_of(PyLong_AsLongLong(arguments[0])), twin);
  return Object::flag(true);
}

}  // namespace sharpcheck

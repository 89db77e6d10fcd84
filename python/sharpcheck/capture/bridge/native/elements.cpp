// Tells the host where libtorch keeps an element, so that a read through data<T>() which is right needs no event.
#include "elements.h"

namespace sharpcheck {
namespace {

const char* address_of(const at::Tensor& tensor, c10::IntArrayRef indices) {
  const bool is_flat = indices.size() == 1;
  if (!tensor.is_cpu() || tensor.layout() != c10::kStrided || tensor.is_conj() || tensor.is_neg() || !tensor.numel() ||
      (is_flat ? indices[0] < 0 || indices[0] >= tensor.numel() : static_cast<int64_t>(indices.size()) != tensor.dim())) {
    return nullptr;
  }
  int64_t offset = 0, rest = is_flat ? indices[0] : 0;
  for (int64_t dim = tensor.dim() - 1; dim >= 0; rest /= tensor.size(dim--)) {
    const int64_t index = is_flat ? rest % tensor.size(dim) : indices[dim];
    if (index < 0 || index >= tensor.size(dim)) return nullptr;
    offset += index * tensor.stride(dim);
  }
  return static_cast<const char*>(tensor.const_data_ptr()) + offset * tensor.element_size();
}

// It runs without the GIL, and returns the number of elements.
int64_t locate(const at::Tensor* tensor, const int64_t* indices, int64_t count, const char** address) {
  *address = address_of(*tensor, c10::IntArrayRef(indices, count));
  return tensor->numel();
}

}  // namespace

Object locator(Arguments) { return Object(PyLong_FromVoidPtr(reinterpret_cast<void*>(&locate))); }

}  // namespace sharpcheck

#include "conversions.h"

#include "arguments.h"

namespace sharpcheck::devices {

void Conversions::convert(c10::IValue& argument, c10::ScalarType from, c10::ScalarType to, bool written) {
  replace_tensors(argument, [&](const at::Tensor& tensor) {
    if (tensor.scalar_type() != from || from == to) return tensor;
    at::Tensor converted = tensor.to(to);
    if (written) written_.push_back({tensor, converted});
    return converted;
  });
}

void Conversions::write_back() const {
  for (const auto& [original, converted] : written_) {
    if (original.sizes() != converted.sizes()) original.resize_(converted.sizes());
    original.copy_(converted);
  }
}

at::Tensor Conversions::restore(const at::Tensor& result) const {
  for (const auto& [original, converted] : written_) {
    if (result.is_same(converted)) return original;
  }
  for (const auto& [from, to] : result_dtypes_) {
    if (result.scalar_type() == from) return result.to(to);
  }
  return result;
}

}  // namespace sharpcheck::devices

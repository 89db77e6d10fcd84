// Helpers for an op's boxed arguments and its name.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <string_view>

namespace sharpcheck::devices {

// Calls `visit` with each defined tensor in a value, which may be a tensor, a list of them, or anything else.
template <class Visit>
void for_each_tensor(const c10::IValue& value, Visit&& visit) {
  const auto visit_if_tensor = [&](const c10::IValue& item) {
    if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor());
  };
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) visit_if_tensor(item);
  } else {
    visit_if_tensor(value);
  }
}

// Replaces each defined tensor in a value. A list is copied, because the caller may hold the same one.
template <class Replace>
void replace_tensors(c10::IValue& value, Replace&& replace) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = replace(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList replaced(value.toList().elementType());
    replaced.reserve(value.toListRef().size());
    for (const c10::IValue& item : value.toListRef()) {
      const bool defined = item.isTensor() && item.toTensor().defined();
      replaced.push_back(defined ? c10::IValue(replace(item.toTensor())) : item);
    }
    value = std::move(replaced);
  }
}

// An undefined tensor or generator counts as none.
template <class Value>
std::optional<Value> if_given(const c10::IValue& argument) {
  if (argument.isNone()) return std::nullopt;
  Value value = argument.to<Value>();
  return value.defined() ? std::optional(std::move(value)) : std::nullopt;
}

inline std::optional<int> position_of(const c10::FunctionSchema& schema, const char* name) {
  const auto position = schema.argumentIndexWithName(name);
  return position ? std::optional(*position) : std::nullopt;
}

// What an op shares with its overloads and its in-place form: "add" for aten::add_.Tensor.
inline std::string_view family_of(const c10::FunctionSchema& schema) {
  std::string_view name = schema.name();
  name.remove_prefix(name.rfind(':') + 1);
  if (name.back() == '_' && name[name.size() - 2] != '_') name.remove_suffix(1);
  return name;
}

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

inline bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

}  // namespace sharpcheck::devices

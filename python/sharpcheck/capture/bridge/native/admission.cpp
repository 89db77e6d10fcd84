#include "admission.h"

#include <c10/core/DefaultDtype.h>

#include <algorithm>

#include "tensor_views.h"

namespace sharpcheck {

bool Admission::covers(const Object& site, c10::ArrayRef<Pair> given) {
  const auto is_known = [this](const Pair& each) { return tensors_.count(each.id) && !holds_grad(each.tensor); };
  const c10::ScalarType dtype = c10::get_default_dtype_as_scalartype();
  if (is_granted_ && dtype == default_dtype_ && std::all_of(given.begin(), given.end(), is_known)) return true;
  const Object views(PyList_New(0));
  for (const Pair& each : given) check(PyList_Append(views.get(), view_of(each.tensor, false).get()));
  const Object answer = ask_({site.get(), views.get()});
  if (answer.get() == Py_None) return false;
  if (!std::exchange(is_granted_, true)) tensors_.clear();
  for (const Pair& each : given) extend_to(each.id);
  generators_ = generators_at(PyTuple_GetItem(answer.get(), 0));
  may_draw_on_gpus_ = PyTuple_GetItem(answer.get(), 1) == Py_True;
  default_dtype_ = dtype;
  return true;
}

void Admission::extend_to(int64_t id) {
  constexpr size_t kMostTensors = 1024;
  if (tensors_.size() >= kMostTensors) tensors_.clear();
  tensors_.insert(id);
}

}  // namespace sharpcheck

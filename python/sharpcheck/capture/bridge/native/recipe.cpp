#include "recipe.h"

#include <c10/util/SmallVector.h>

#include <algorithm>

namespace sharpcheck {

Recipe::Recipe(PyObject* written, const Outline& outline) {
  if (written == Py_None) return;
  const Object fields = Object::borrowed(written), fixed = fields["fixed"];
  // Python also sees numbers where an outline has none, as in a C# index.
  if (PyLong_AsSize_t(fields["leaves"].get()) != outline.leaves.size()) return;
  for (Py_ssize_t at = 0; at < PyTuple_Size(fixed.get()); ++at) {
    const size_t leaf = PyLong_AsSize_t(PyTuple_GetItem(fixed.get(), at));
    fixed_.emplace_back(leaf, outline.leaves.at(leaf));
  }
  function_ = fields["function"];
  parts_ = fields["parts"];
  names_ = fields["names"];
  constants_ = fields["constants"];
}

bool Recipe::fits(const Outline& outline) const {
  return std::all_of(fixed_.begin(), fixed_.end(), [&](auto each) { return outline.leaves[each.first] == each.second; });
}

Object Recipe::follow(const std::vector<Object>& given) const {
  c10::SmallVector<Object, 8> values;
  c10::SmallVector<PyObject*, 8> arguments;
  for (Py_ssize_t at = 0, count = PyTuple_Size(parts_.get()); at < count; ++at) {
    arguments.push_back(values.emplace_back(filled(PyTuple_GetItem(parts_.get(), at), given)).get());
  }
  const Py_ssize_t named = PyTuple_Size(names_.get());
  PyObject* result =
      PyObject_Vectorcall(function_.get(), arguments.data(), arguments.size() - named, named ? names_.get() : nullptr);
  if (result) return Object(result);
  PyErr_Clear();
  return {};
}

Object Recipe::filled(PyObject* part, const std::vector<Object>& given) const {
  if (PyLong_CheckExact(part)) {
    const Py_ssize_t place = PyLong_AsSsize_t(part);
    return place < 0 ? Object::borrowed(PyTuple_GetItem(constants_.get(), ~place)) : given.at(place);
  }
  const bool is_list = PyList_CheckExact(part);
  const Py_ssize_t count = PySequence_Size(part);
  Object made(is_list ? PyList_New(count) : PyTuple_New(count));
  for (Py_ssize_t at = 0; at < count; ++at) {
    PyObject* item = filled((is_list ? PyList_GetItem : PyTuple_GetItem)(part, at), given).release();
    check((is_list ? PyList_SetItem : PyTuple_SetItem)(made.get(), at, item));
  }
  return made;
}

}  // namespace sharpcheck

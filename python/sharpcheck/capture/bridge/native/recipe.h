#pragma once

#include <vector>

#include "outline.h"
#include "python.h"

namespace sharpcheck {

// How to make the twin of each call that has one outline. mapping/recipes.py writes them.
class Recipe {
 public:
  // `written` is a Recipe of Python's, or None where the twin cannot be made without the mapping's rule.
  Recipe(PyObject* written, const Outline& outline);

  bool can_be_followed() const { return function_.get(); }
  // Whether the numbers that it depends on are the same.
  bool fits(const Outline& outline) const;
  // `given` has the module's twin, if there is one, and then each leaf's. Null if PyTorch throws.
  Object follow(const std::vector<Object>& given) const;

 private:
  Object filled(PyObject* part, const std::vector<Object>& given) const;

  Object function_, parts_, names_, constants_;
  std::vector<std::pair<size_t, int64_t>> fixed_;
};

}  // namespace sharpcheck

#pragma once

#include "python.h"

namespace sharpcheck {

Object value_at(const int64_t* words);

Object read_with(Arguments arguments);
Object read_event(Arguments arguments);

}  // namespace sharpcheck

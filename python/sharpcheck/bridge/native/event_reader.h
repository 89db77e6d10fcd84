#pragma once

#include "python.h"

namespace sharpcheck {

Object read_with(Arguments arguments);
Object read_event(Arguments arguments);
Object listen_with(Arguments arguments);

}  // namespace sharpcheck

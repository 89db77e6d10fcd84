#pragma once

#include "python.h"

namespace sharpcheck {

Object listen_with(Arguments arguments);

}  // namespace sharpcheck

#pragma once

#include "python.h"

namespace sharpcheck {

Object locator(Arguments);

}  // namespace sharpcheck

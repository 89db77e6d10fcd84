#pragma once

#include "python.h"

namespace sharpcheck {

Object read_gpus_in_place(Arguments);
Object agrees(Arguments arguments);
Object is_zero(Arguments arguments);
Object excess(Arguments arguments);
Object largest(Arguments arguments);
Object median_exceeds(Arguments arguments);
Object overwrite(Arguments arguments);
Object generator_marks(Arguments arguments);

}  // namespace sharpcheck

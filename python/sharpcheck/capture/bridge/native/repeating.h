#pragma once

#include "python.h"

namespace sharpcheck {

// If not, the event is Python's to check, and so is any call that was begun here.
bool is_dealt_with(const int64_t* words, int modes);

Object repeat_for(Arguments arguments);
Object lacks_recipe(Arguments);
Object add_recipe(Arguments arguments);
Object wind_generators(Arguments arguments);

}  // namespace sharpcheck

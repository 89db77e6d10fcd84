#pragma once

#include "python.h"

namespace sharpcheck {

// Keeps a callable, to be called on another thread between this event and the next.
Object defer(Arguments arguments);
// These two are called without the GIL, so that neither thread has to be woken to get it.
void begin_deferred();
void await_deferred();

}  // namespace sharpcheck

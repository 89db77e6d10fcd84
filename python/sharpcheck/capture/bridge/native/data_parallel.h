#pragma once

#include "python.h"

namespace sharpcheck {

Object original(Arguments arguments);
Object reroute(Arguments arguments);
Object time_on_host(Arguments);

}  // namespace sharpcheck

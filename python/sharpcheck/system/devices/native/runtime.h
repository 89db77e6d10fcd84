// What the CUDA runtime gives libtorch: the device count, the current device, streams and events.
#pragma once

#include <c10/core/Device.h>

namespace sharpcheck::devices {

// The GPU with this index, where -1 is the thread's current one. Throws as CUDA does if there is none.
c10::Device gpu(c10::DeviceIndex index);

// libtorch looks its hooks up once, so this has to come before anything asks it about CUDA.
void register_hooks(int count);

void register_device_guard();

}  // namespace sharpcheck::devices

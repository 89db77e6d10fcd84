// GPU memory and pinned memory. Both are ordinary host memory.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/StorageImpl.h>

namespace sharpcheck::devices {

// Labels its memory with the GPU of this index, where -1 is whichever is current at each allocation.
c10::Allocator* gpu_allocator(c10::DeviceIndex index);

// Keeps as many of the bytes as fit.
void resize_gpu_storage(c10::StorageImpl& storage, size_t size);

c10::Allocator* pinned_allocator();

bool is_pinned(const void* data);

}  // namespace sharpcheck::devices

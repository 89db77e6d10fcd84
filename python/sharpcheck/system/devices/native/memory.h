// GPU memory and pinned memory. Both are ordinary host memory.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/StorageImpl.h>

namespace sharpcheck::devices {

// Labels its memory with the GPU of this index, where -1 is whichever is current at each allocation.
c10::Allocator* gpu_allocator(c10::DeviceIndex index);

// Labels host memory with a GPU, and counts it there until it is freed. Throws if that GPU has no room for it.
c10::DataPtr moved_to_gpu(c10::DataPtr memory, size_t size, c10::Device device);

struct MemoryUse {
  int64_t allocated, peak;
};

MemoryUse memory_use(c10::DeviceIndex index);

void reset_peak(c10::DeviceIndex index);

// The size of each GPU. There is no limit at 0.
void limit_memory(int64_t bytes);

// What is allocated while this is off belongs to the checker, and takes no room.
void count_memory(bool is_on);

// Keeps as many of the bytes as fit.
void resize_gpu_storage(c10::StorageImpl& storage, size_t size);

c10::Allocator* pinned_allocator();

bool is_pinned(const void* data);

}  // namespace sharpcheck::devices

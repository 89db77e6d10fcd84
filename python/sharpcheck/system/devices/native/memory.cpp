#include "memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <cstring>
#include <deque>
#include <limits>
#include <map>
#include <mutex>

#include "libtorch.h"
#include "runtime.h"

namespace sharpcheck::devices {
namespace {

// The allocators and the table of pinned blocks are never destroyed: tensors can outlive static destructors.

class GpuAllocator final : public libtorch::DeviceAllocator {
 public:
  explicit GpuAllocator(c10::DeviceIndex index) : index_(index) {}

  c10::DataPtr allocate(size_t size) CONST_BEFORE_2_5 override {
    const c10::Device device = gpu(index_);
    c10::DataPtr data = c10::GetCPUAllocator()->allocate(size);
    data.unsafe_set_device(device);
    return data;
  }

 private:
  c10::DeviceIndex index_;
};

class PinnedAllocator final : public libtorch::Allocator {
 public:
  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t size) CONST_BEFORE_2_5 override {
    gpu(-1);  // Pinning needs a GPU.
    void* data = c10::alloc_cpu(size);
    if (data != nullptr) {
      const std::lock_guard lock(instance().mutex_);
      instance().sizes_[reinterpret_cast<uintptr_t>(data)] = size;
    }
    return {data, data, &release, c10::kCPU};
  }

  bool owns(const void* data) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    const std::lock_guard lock(mutex_);
    const auto block = sizes_.lower_bound(address);
    return block != sizes_.end() && address < block->first + block->second;
  }

 private:
  static void release(void* data) {
    {
      const std::lock_guard lock(instance().mutex_);
      instance().sizes_.erase(reinterpret_cast<uintptr_t>(data));
    }
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::map<uintptr_t, size_t, std::greater<>> sizes_;  // Descending, so lower_bound finds the enclosing block.
};

}  // namespace

c10::Allocator* gpu_allocator(c10::DeviceIndex index) {
  static auto* allocators = [] {
    auto* all = new std::deque<GpuAllocator>;
    for (int each = -1; each <= std::numeric_limits<c10::DeviceIndex>::max(); ++each) all->emplace_back(each);
    return all;
  }();
  return &(*allocators)[index + 1];
}

void resize_gpu_storage(c10::StorageImpl& storage, size_t size) {
  c10::DataPtr resized = gpu_allocator(storage.device().index())->allocate(size);
  const size_t kept = std::min(size, storage.nbytes());
  if (kept > 0) std::memcpy(resized.get(), storage.data(), kept);
  storage.set_data_ptr_noswap(std::move(resized));
  storage.set_nbytes(size);
}

c10::Allocator* pinned_allocator() {
  return &PinnedAllocator::instance();
}

bool is_pinned(const void* data) {
  return PinnedAllocator::instance().owns(data);
}

}  // namespace sharpcheck::devices

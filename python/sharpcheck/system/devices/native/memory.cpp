#include "memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <mutex>

#include "libtorch.h"
#include "runtime.h"

namespace sharpcheck::devices {
namespace {

// The allocators and the table of pinned blocks are never destroyed: tensors can outlive static destructors.

// CUDA's caching allocator hands out multiples of this.
constexpr int64_t kBlock = 512;

struct Counter {
  std::atomic<int64_t> allocated, peak;
};

Counter counters[std::numeric_limits<c10::DeviceIndex>::max() + 1];
std::atomic<int64_t> limit;
std::atomic<bool> is_counting{true};

int64_t in_blocks(size_t size) {
  return (static_cast<int64_t>(size) + kBlock - 1) / kBlock * kBlock;
}

std::string size_text(int64_t bytes) {
  if (bytes <= 1024) return std::to_string(bytes) + " bytes";
  const int power = bytes <= 1 << 20 ? 1 : bytes <= 1 << 30 ? 2 : 3;
  char text[32];
  std::snprintf(text, sizeof text, "%.2f %ciB", static_cast<double>(bytes) / (1 << 10 * power), " KMG"[power]);
  return text;
}

// In the words of CUDA's allocator, which programs look for.
void require_room(size_t size, c10::DeviceIndex index) {
  const int64_t capacity = limit, allocated = counters[index].allocated;
  TORCH_CHECK_WITH(OutOfMemoryError, !capacity || !is_counting || allocated + in_blocks(size) <= capacity,
                   "CUDA out of memory. Tried to allocate " + size_text(in_blocks(size)) + ". GPU " + std::to_string(index) +
                       " has a total capacity of " + size_text(capacity) + " of which " + size_text(capacity - allocated) +
                       " is free.");
}

struct Counted {
  c10::DataPtr memory;
  int64_t size;
  Counter& counter;

  static void release(void* context) {
    const std::unique_ptr<Counted> counted(static_cast<Counted*>(context));
    counted->counter.allocated -= counted->size;
  }
};

// libtorch makes memory copy-on-write only if its address is its own context. So a large block is looked up by that.
class LargeBlocks {
 public:
  static constexpr size_t kFewestBytes = 1 << 19;

  static c10::DataPtr add(void* data, Counted* counted, c10::Device device) {
    const std::lock_guard lock(instance().mutex_);
    instance().blocks_.emplace(data, counted);
    return {data, data, &release, device};
  }

 private:
  static LargeBlocks& instance() {
    static auto* blocks = new LargeBlocks;
    return *blocks;
  }

  static void release(void* data) {
    std::unique_lock lock(instance().mutex_);
    Counted* counted = instance().blocks_.extract(data).mapped();
    lock.unlock();
    Counted::release(counted);
  }

  std::mutex mutex_;
  std::multimap<void*, Counted*> blocks_;
};

class GpuAllocator final : public libtorch::DeviceAllocator {
 public:
  explicit GpuAllocator(c10::DeviceIndex index) : index_(index) {}

  c10::DataPtr allocate(size_t size) CONST_BEFORE_2_5 override {
    const c10::Device device = gpu(index_);
    // Before the host is asked for what may be far more than it has.
    require_room(size, device.index());
    return moved_to_gpu(c10::GetCPUAllocator()->allocate(size), size, device);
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

c10::DataPtr moved_to_gpu(c10::DataPtr memory, size_t size, c10::Device device) {
  if (size == 0 || !is_counting) {
    memory.unsafe_set_device(device);
    return memory;
  }
  require_room(size, device.index());
  Counter& counter = counters[device.index()];
  const int64_t allocated = counter.allocated += in_blocks(size);
  for (int64_t peak = counter.peak; peak < allocated && !counter.peak.compare_exchange_weak(peak, allocated);) {
  }
  void* data = memory.get();
  auto* counted = new Counted{std::move(memory), in_blocks(size), counter};
  if (size >= LargeBlocks::kFewestBytes) return LargeBlocks::add(data, counted, device);
  return {data, counted, &Counted::release, device};
}

MemoryUse memory_use(c10::DeviceIndex index) {
  return {counters[index].allocated, counters[index].peak};
}

void reset_peak(c10::DeviceIndex index) {
  counters[index].peak = counters[index].allocated.load();
}

void limit_memory(int64_t bytes) {
  limit = bytes;
}

void count_memory(bool is_on) {
  is_counting = is_on;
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

#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <memory>
#include <unordered_map>
#include <vector>

namespace sharpcheck::devices {

// CPU tensors over the memory of one call's GPU tensors. Other threads never see them, so nothing needs a lock.
// Arguments that are one tensor, or share a storage, still do as aliases: kernels check that to detect overlap.
class HostAliases {
 public:
  // A CPU tensor is its own alias.
  at::Tensor alias(const at::Tensor& tensor, bool written);

  // Gives the GPU tensors any new shape or memory that the kernel gave their aliases.
  void write_back();

  // The tensor that the caller gets for a kernel's result.
  at::Tensor adopt(const at::Tensor& result, c10::Device device);

 private:
  struct TensorAlias {
    at::Tensor original;
    at::Tensor host;
    bool written;
  };
  struct StorageAlias {
    c10::StorageImpl* original;  // Kept alive by a TensorAlias.
    c10::Storage host;
  };

  // Finds a position by address. Most calls have three tensors, but `cat` can have thousands.
  class Index {
   public:
    void add(const void* address);
    std::optional<size_t> find(const void* address) const;

   private:
    static constexpr size_t kScanned = 12;
    c10::SmallVector<const void*, kScanned> first_;
    std::unique_ptr<std::unordered_map<const void*, size_t>> rest_;
  };

  at::Tensor alias_of_sparse(const at::Tensor& tensor, bool written);
  void take_sparse_parts(const at::Tensor& target, const at::Tensor& host, c10::Device device);
  const c10::Storage& alias(const c10::Storage& storage, bool written);
  c10::Storage adopt(const c10::Storage& storage, c10::Device device);

  c10::SmallVector<TensorAlias, 6> tensors_;
  c10::SmallVector<StorageAlias, 6> storages_;
  Index original_tensors_, host_tensors_, original_storages_, host_storages_;
  Index cpu_argument_storages_;
  std::vector<c10::Storage> replaced_storages_;  // Kept alive for the sake of `storages_`.
};

}  // namespace sharpcheck::devices

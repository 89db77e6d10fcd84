// Lets a twin use the memory of its C# tensor. libtorch gives whichever side asks to write a copy of its own first.
#include "sharing.h"

#include <c10/core/impl/COW.h>
#include <sys/mman.h>

#include <cstring>
#include <string_view>

#include "comparing.h"

namespace sharpcheck {
namespace {

struct Mapping {
  void* start;
  size_t size;

  static void release(void* context) {
    const std::unique_ptr<Mapping> mapping(static_cast<Mapping*>(context));
    munmap(mapping->start, mapping->size);
  }
};

c10::StorageImpl& storage_of(const at::Tensor& tensor) { return *tensor.storage().unsafeGetStorageImpl(); }

// Memory that is borrowed, or lent to numpy, cannot be resized. Someone else has its address.
bool can_be_replaced(const at::Tensor& tensor) {
  return is_readable(tensor) && storage_of(tensor).resizable() && storage_of(tensor).allocator();
}

}  // namespace

bool is_copy_on_write(const at::Tensor& tensor) {
  return tensor.has_storage() && c10::impl::cow::is_cow_data_ptr(storage_of(tensor).data_ptr());
}

Object share(Arguments arguments) {
  const at::Tensor &data = unwrap(arguments[0]), &twin = unwrap(arguments[1]);
  if (!can_be_replaced(data) || !can_be_replaced(twin) || data.device() != twin.device()) return Object::flag(false);
  c10::StorageImpl &ours = storage_of(data), &theirs = storage_of(twin);
  if (ours.data() == theirs.data()) return Object::flag(&ours != &theirs);
  if (ours.nbytes() != theirs.nbytes()) return Object::flag(false);
  if (arguments[2] != Py_True && std::memcmp(ours.data(), theirs.data(), ours.nbytes())) return Object::flag(false);
  const auto clone = c10::impl::cow::lazy_clone_storage(ours);
  if (clone) theirs.set_data_ptr_noswap(std::move(clone->_mutable_data_ptr_no_checks()));
  return Object::flag(clone.defined());
}

Object digest(Arguments arguments) {
  const at::Tensor& tensor = unwrap(arguments[0]);
  if (!is_readable(tensor) || !tensor.is_contiguous()) return Object::none();
  const std::string_view bytes(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
  return Object::integer(static_cast<long long>(std::hash<std::string_view>()(bytes)));
}

// Pages that have never been written take no memory, and a stray read of them does no harm.
Object drop_values(Arguments arguments) {
  const at::Tensor& twin = unwrap(arguments[0]);
  if (!can_be_replaced(twin)) return Object::flag(false);
  c10::StorageImpl& storage = storage_of(twin);
  void* start = mmap(nullptr, storage.nbytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return Object::flag(false);
  storage.set_data_ptr_noswap({start, new Mapping{start, storage.nbytes()}, &Mapping::release, storage.device()});
  return Object::flag(true);
}

}  // namespace sharpcheck

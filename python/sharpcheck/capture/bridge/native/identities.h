#pragma once

#include <c10/util/intrusive_ptr.h>

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace sharpcheck {

// Numbers reference-counted objects without keeping them alive. A weak reference reserves the object's address, so a
// new object is never mistaken for a freed one. Callers hold the GIL.
template <class T, class Null = c10::detail::intrusive_target_default_null_type<T>>
class Identities {
 public:
  using Strong = c10::intrusive_ptr<T, Null>;

  explicit Identities(int64_t first = 1) : last_(first - 1) {}

  // 0 if it has no number yet.
  int64_t find(const T* object) const {
    const auto known = entries_.find(object);
    return known == entries_.end() ? 0 : known->second.id;
  }

  int64_t of(const Strong& object) {
    auto known = entries_.find(object.get());
    if (known == entries_.end()) {
      known = entries_.emplace(object.get(), Entry{++last_, c10::weak_intrusive_ptr<T, Null>(object)}).first;
    }
    return known->second.id;
  }

  void note_bytes(const T* object, size_t bytes) { entries_.at(object).bytes = bytes; }

  // `bytes` grows by what was noted of them.
  std::vector<int64_t> take_freed(size_t* bytes = nullptr) {
    std::vector<int64_t> freed;
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      if (entry->second.object.expired()) {
        freed.push_back(entry->second.id);
        if (bytes) *bytes += entry->second.bytes;
        entry = entries_.erase(entry);
      } else {
        ++entry;
      }
    }
    return freed;
  }

  std::vector<Strong> alive() const {
    std::vector<Strong> objects;
    for (const auto& entry : entries_) {
      if (auto object = entry.second.object.lock()) objects.push_back(std::move(object));
    }
    return objects;
  }

  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    int64_t id;
    c10::weak_intrusive_ptr<T, Null> object;
    size_t bytes = 0;
  };

  std::unordered_map<const T*, Entry> entries_;
  int64_t last_;
};

}  // namespace sharpcheck

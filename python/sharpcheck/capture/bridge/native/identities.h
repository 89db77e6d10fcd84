#pragma once

#include <c10/util/intrusive_ptr.h>

#include <algorithm>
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
    const auto known = ids_.find(object);
    return known == ids_.end() ? 0 : known->second;
  }

  int64_t of(const Strong& object) {
    const auto [known, is_new] = ids_.try_emplace(object.get(), last_ + 1);
    if (is_new) oldest_first_.push_back({++last_, c10::weak_intrusive_ptr<T, Null>(object)});
    return known->second;
  }

  // It looks only at those from this number on.
  std::vector<int64_t> take_freed(int64_t first = 0) {
    std::vector<int64_t> freed;
    auto kept = oldest_first_.end() - count_from(first);
    for (auto entry = kept; entry != oldest_first_.end(); ++entry) {
      if (entry->object.expired()) {
        freed.push_back(entry->id);
        ids_.erase(entry->object._unsafe_get_target());
      } else {
        std::iter_swap(kept++, entry);
      }
    }
    oldest_first_.erase(kept, oldest_first_.end());
    return freed;
  }

  std::vector<Strong> alive() const {
    std::vector<Strong> objects;
    for (const Entry& entry : oldest_first_) {
      if (auto object = entry.object.lock()) objects.push_back(std::move(object));
    }
    return objects;
  }

  size_t size() const { return oldest_first_.size(); }

  size_t count_from(int64_t first) const {
    const auto is_older = [first](const Entry& entry) { return entry.id < first; };
    return oldest_first_.end() - std::partition_point(oldest_first_.begin(), oldest_first_.end(), is_older);
  }

 private:
  struct Entry {
    int64_t id;
    c10::weak_intrusive_ptr<T, Null> object;
  };

  std::unordered_map<const T*, int64_t> ids_;
  std::vector<Entry> oldest_first_;
  int64_t last_;
};

}  // namespace sharpcheck

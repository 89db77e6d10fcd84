#include "outline.h"

namespace sharpcheck {
namespace {

// Enough for a shape. A longer array is data.
constexpr int64_t kLongestArray = 16;

}  // namespace

void Outline::clear() {
  rest.clear();
  kinds.clear();
  leaves.clear();
  module = 0;
  held.clear();
  handle_words.clear();
  array_words.clear();
}

bool Outline::add(const int64_t*& next) { return add(next, Place::kOpen); }

bool Outline::add_without_leaves(const int64_t*& next) { return add(next, Place::kClosed); }

bool Outline::add(const int64_t*& next, Place place) {
  rest.push_back(*next);
  switch (const auto word = static_cast<Word>(*next++)) {
    case Word::kNull:
    case Word::kTrue:
    case Word::kFalse: return true;
    case Word::kTensor:
    case Word::kParameter:
      // A call on a parameter is followed by the observers.
      if (place == Place::kClosed || (place == Place::kOpen && word == Word::kParameter)) return false;
      handle_words.push_back(next);
      if (place == Place::kTree) held.push_back(*next);
      [[fallthrough]];
    case Word::kInteger:
    case Word::kReal:
      if (place == Place::kOpen) kinds.push_back(word);
      (place == Place::kOpen ? leaves : rest).push_back(*next++);
      return true;
    case Word::kText: {
      const int64_t* end = next + 1 + (*next + 3) / 4;
      rest.insert(rest.end(), std::exchange(next, end), end);
      return true;
    }
    case Word::kList: return add_to_end(next, place);
    case Word::kTuple:
    case Word::kNames: return place != Place::kOpen && add_to_end(next, place);
    case Word::kRecord:
      rest.push_back(*next++);
      if (static_cast<Word>(*next) == Word::kNumbers) return place == Place::kOpen && add_array(next);
      return add_to_end(next, place == Place::kTree ? place : Place::kClosed);
    case Word::kTree:
      if (place != Place::kOpen || module || !leaves.empty()) return false;
      // After the kind of record comes the id, behind its tag.
      module = next[2];
      rest.push_back(*next++);
      return add_to_end(next, Place::kTree);
    default: return false;
  }
}

bool Outline::add_to_end(const int64_t*& next, Place place) {
  while (static_cast<Word>(*next) != Word::kEnd) {
    if (!add(next, place)) return false;
  }
  rest.push_back(*next++);
  return true;
}

bool Outline::add_array(const int64_t*& next) {
  const int64_t type = next[1], rank = next[3], length = next[4];
  if (static_cast<c10::ScalarType>(type) != c10::kLong || rank != 1 || length > kLongestArray) return false;
  const auto* elements = reinterpret_cast<const int64_t*>(next[2]);
  array_words.emplace_back(next + 2, leaves.size());
  rest.push_back(length);
  kinds.insert(kinds.end(), length, Word::kInteger);
  leaves.insert(leaves.end(), elements, elements + length);
  next += 5;
  return add_to_end(next, Place::kClosed);
}

}  // namespace sharpcheck

#pragma once

#include <cstdint>

namespace sharpcheck {

// As in WordWriter.cs.
enum class Word : int64_t {
  kEnd, kNull, kTrue, kFalse, kInteger, kUnsigned, kReal, kText, kList, kTuple, kNames, kTensor, kParameter, kNumbers,
  kRecord, kTree, kEdges,
};

// What EventSender.cs writes at the start of every event. Each tag is that of a list or an integer.
struct Heading {
  static constexpr int64_t kCall = 0, kReturn = 1;

  int64_t list_tag, kind_tag, kind, call_tag, call, thread_tag, thread;

  const int64_t* fields() const { return &thread + 1; }
};

inline uint64_t digest_of(const int64_t* start, const int64_t* end) {
  uint64_t digest = 0;
  for (; start < end; ++start) digest = (digest ^ (digest >> 29) ^ *start) * 0x9e3779b97f4a7c15 + 1;
  return digest;
}

}  // namespace sharpcheck

#include "generators.h"

#include <c10/util/bit_cast.h>

#include <cmath>
#include <type_traits>

#include "words.h"

namespace sharpcheck {
namespace {

at::CPUGeneratorImpl& as_host(c10::GeneratorImpl* generator) { return *static_cast<at::CPUGeneratorImpl*>(generator); }

// libtorch hands out the engine only as a copy, and a few copies a call would fill the processor's first cache.
// An explicit instantiation may name a private member.
at::mt19937& engine_of(at::CPUGeneratorImpl& host);
template <auto member>
struct EngineAccess {
  friend at::mt19937& engine_of(at::CPUGeneratorImpl& host) { return host.*member; }
};
template struct EngineAccess<&at::CPUGeneratorImpl::engine_>;

at::mt19937_data_pod& state_of(at::CPUGeneratorImpl& host) {
  static_assert(std::is_standard_layout_v<at::mt19937> && sizeof(at::mt19937) == sizeof(at::mt19937_data_pod));
  return reinterpret_cast<at::mt19937_data_pod&>(engine_of(host));
}

int64_t bits_of(double number) { return c10::bit_cast<int64_t>(number); }

uint64_t mark_of(c10::GeneratorImpl* generator) {
  const auto digest = [](std::initializer_list<int64_t> words) { return digest_of(words.begin(), words.end()); };
  const auto seed = static_cast<int64_t>(generator->current_seed());
  if (!generator->device().is_cpu()) return digest({seed, static_cast<int64_t>(generator->get_offset())});
  auto& host = as_host(generator);
  const at::mt19937_data_pod& engine = state_of(host);
  // The engine renews its whole state at once, so a few words of it stand for all. Normal draws come in pairs.
  return digest({seed, engine.state_[1], engine.state_[2], engine.state_.back(), engine.next_, engine.left_,
                 bits_of(host.next_float_normal_sample().value_or(NAN)),
                 bits_of(host.next_double_normal_sample().value_or(NAN))});
}

}  // namespace

Generators generators_at(PyObject* addresses) {
  Generators generators;
  for (Py_ssize_t at = 0, count = PyList_Size(addresses); at < count; ++at) {
    generators.push_back(&at_address<c10::GeneratorImpl>(PyList_GetItem(addresses, at)));
  }
  return generators;
}

void Positions::take(const Generators& generators) {
  if (const uint64_t mark = mark_of(generators.front()); mark != std::exchange(cpu_mark_, mark)) {
    auto& host = as_host(generators.front());
    engine_ = state_of(host);
    waiting_float_ = host.next_float_normal_sample();
    waiting_double_ = host.next_double_normal_sample();
  }
  gpus_.resize(generators.size() - 1);
  for (size_t at = 0; at < gpus_.size(); ++at) {
    gpus_[at] = {generators[at + 1]->current_seed(), generators[at + 1]->get_offset()};
  }
}

void Positions::restore(const Generators& generators, const Positions& now) const {
  if (cpu_mark_ != now.cpu_mark_) {
    auto& host = as_host(generators.front());
    state_of(host) = engine_;
    host.set_next_float_normal_sample(waiting_float_);
    host.set_next_double_normal_sample(waiting_double_);
  }
  for (size_t at = 0; at < gpus_.size(); ++at) {
    if (gpus_[at] == now.gpus_[at]) continue;
    generators[at + 1]->set_current_seed(gpus_[at].first);
    generators[at + 1]->set_offset(gpus_[at].second);
  }
}

Object generator_marks(Arguments arguments) {
  c10::SmallVector<uint64_t, 16> marks;
  for (c10::GeneratorImpl* generator : generators_at(arguments[0])) marks.push_back(mark_of(generator));
  return Object(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(marks.data()), marks.size_in_bytes()));
}

}  // namespace sharpcheck

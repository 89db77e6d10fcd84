#include "generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>
#include <vector>

namespace sharpcheck::devices {
namespace {

// CUDA's offsets are multiples of 4.
constexpr uint64_t kOffsetStep = 4;
constexpr uint64_t kSeedOfFirstGpu = 0x5EED'0000;

class GpuGenerator final : public c10::GeneratorImpl {
 public:
  explicit GpuGenerator(c10::Device device) : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  static c10::DeviceType device_type() { return c10::kCUDA; }

  uint64_t current_seed() const override { return state_.seed; }
  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return state_.seed;
  }

  uint64_t get_offset() const override { return state_.offset; }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % kOffsetStep == 0, "offset must be a multiple of 4");
    state_.offset = offset;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({int64_t{sizeof(State)}}, c10::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state_, sizeof(State));
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    const auto size = static_cast<size_t>(bytes.numel());
    TORCH_CHECK(size == sizeof(State) || size == sizeof(State::seed), "RNG state is wrong size");
    State state{};
    std::memcpy(&state, bytes.data(), size);
    set_offset(state.offset);
    state_.seed = state.seed;
  }

 private:
  struct State {
    uint64_t seed;
    uint64_t offset;
  };

  GpuGenerator* clone_impl() const override {
    auto* copy = new GpuGenerator(device_);
    copy->state_ = state_;
    return copy;
  }

  State state_{c10::default_rng_seed_val, 0};
};

std::vector<at::Generator>& default_generators() {
  static auto* generators = new std::vector<at::Generator>;
  return *generators;
}

// SplitMix64.
uint64_t next_mixed(uint64_t& counter) {
  uint64_t bits = counter += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Fills the whole state. The engine's own seeding keeps 32 bits, so two ops in a long run would draw the same values.
at::Generator host_generator_at(uint64_t seed, uint64_t offset) {
  at::Generator generator = at::detail::createCPUGenerator(seed);
  auto* impl = generator.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = impl->engine();
  at::mt19937_data_pod data = engine.data();
  uint64_t counter = next_mixed(seed) ^ offset;
  counter = next_mixed(counter);
  for (size_t word = 0; word < data.state_.size(); word += 2) {
    const uint64_t bits = next_mixed(counter);
    std::memcpy(&data.state_[word], &bits, sizeof(bits));
  }
  engine.set_data(data);
  impl->set_engine(engine);
  return generator;
}

}  // namespace

at::Generator new_generator(c10::Device device) {
  return at::make_generator<GpuGenerator>(device);
}

const at::Generator& default_generator(c10::Device device) {
  return default_generators().at(device.index());
}

void set_default_generator(at::Generator generator) {
  const auto index = static_cast<size_t>(generator.device().index());
  if (default_generators().size() <= index) default_generators().resize(index + 1);
  default_generators()[index] = std::move(generator);
}

void seed_default_generators() {
  for (at::Generator& generator : default_generators()) {
    const std::lock_guard lock(generator.mutex());
    generator.set_current_seed(kSeedOfFirstGpu + generator.device().index());
  }
}

void read_default_generators(uint64_t* states) {
  for (at::Generator& generator : default_generators()) {
    const std::lock_guard lock(generator.mutex());
    *states++ = generator.current_seed();
    *states++ = generator.get_offset();
  }
}

Draw::Draw(const std::optional<at::Generator>& given, c10::Device device)
    : source_(given ? *given : default_generator(device)) {
  auto* source = at::check_generator<GpuGenerator>(source_);
  {
    const std::lock_guard lock(source->mutex_);
    seed_ = source->current_seed();
    offset_ = source->get_offset();
    source->set_offset(offset_ + kOffsetStep);
  }
  host_ = host_generator_at(seed_, offset_);
}

// An op that drew nothing, because it threw or its tensor was empty, leaves the generator where it was.
Draw::~Draw() {
  if (host_.get<at::CPUGeneratorImpl>()->engine().data().next_ != 0) return;
  const std::lock_guard lock(source_.mutex());
  if (source_.current_seed() == seed_ && source_.get_offset() == offset_ + kOffsetStep) source_.set_offset(offset_);
}

}  // namespace sharpcheck::devices

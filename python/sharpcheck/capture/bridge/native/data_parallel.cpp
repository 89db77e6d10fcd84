// What DistributedDataParallel needs in order to work on TorchSharp's tensors, and on virtual GPUs.
#include "data_parallel.h"

#include <torch/csrc/autograd/variable.h>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

namespace sharpcheck {

Object original(Arguments arguments) { return wrap(at_address<const at::Tensor>(arguments[0])); }

Object reroute(Arguments arguments) {
  namespace autograd = torch::autograd::impl;
  autograd::set_gradient_edge(at_address<const at::Tensor>(arguments[0]), autograd::gradient_edge(unwrap(arguments[1])));
  return Object::none();
}

Object time_on_host(Arguments) {
  auto* timers = c10d::TimerRegistry();
  const auto on_host = [timers](c10::Device) { return timers->Create(c10::kCPU, c10::Device(c10::kCPU)); };
  timers->Register(c10::kCUDA, on_host, c10::REGISTRY_PREFERRED);
  return Object::none();
}

}  // namespace sharpcheck

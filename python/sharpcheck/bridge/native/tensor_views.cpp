// Shows C# tensors to Python without a copy. Python gets aliases where it can: a tensor with a Python object
// attached needs the GIL to be freed, and .NET frees tensors on its finalizer thread.
#include <Python.h>

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include <exception>

#include "identities.h"

// From libtorch_python, whose header would bring in all of pybind11.
__attribute__((visibility("default"))) PyObject* THPVariable_Wrap(const at::TensorBase& tensor);

namespace sharpcheck {
namespace {

// Never destroyed: .NET threads may still free tensors while the process exits.
auto& tensors = *new Identities<c10::TensorImpl, c10::UndefinedTensorImpl>;
auto& storages = *new Identities<c10::StorageImpl>;

bool keeps_grad(const at::Tensor& tensor) { return tensor.is_leaf() || tensor.retains_grad(); }

// (id, storage id, alias, requires_grad, is_leaf, the same for its grad), or None for an undefined tensor.
PyObject* describe(const at::Tensor& tensor, bool with_grad = true) {
  if (!tensor.defined()) Py_RETURN_NONE;
  const long long id = tensors.of(tensor.getIntrusivePtr());
  const long long storage =
      tensor.has_storage()
          ? storages.of(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(tensor.storage().unsafeGetStorageImpl()))
          : 0;
  PyObject* grad = describe(with_grad && keeps_grad(tensor) ? tensor.grad() : at::Tensor(), false);
  return Py_BuildValue("LLNNNN", id, storage, THPVariable_Wrap(tensor.variable_data()),
                       PyBool_FromLong(tensor.requires_grad()), PyBool_FromLong(tensor.is_leaf()), grad);
}

template <class Items, class Convert>
PyObject* to_list(const Items& items, Convert convert) {
  PyObject* list = PyList_New(0);
  for (const auto& item : items) {
    PyObject* converted = list ? convert(item) : nullptr;
    if (!converted || PyList_Append(list, converted) < 0) Py_CLEAR(list);
    Py_XDECREF(converted);
  }
  return list;
}

const at::Tensor& tensor_at(PyObject* handle) {
  const auto* tensor = static_cast<const at::Tensor*>(PyLong_AsVoidPtr(handle));
  TORCH_CHECK(tensor, "not a tensor handle");
  return *tensor;
}

PyObject* view(PyObject* handle) { return describe(tensor_at(handle)); }

PyObject* original(PyObject* handle) { return THPVariable_Wrap(tensor_at(handle)); }

PyObject* reroute(PyObject* pair) {
  auto* successor = static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(PyTuple_GetItem(pair, 1)));
  const at::Tensor through(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(successor));
  namespace autograd = torch::autograd::impl;
  autograd::set_gradient_edge(tensor_at(PyTuple_GetItem(pair, 0)), autograd::gradient_edge(through));
  Py_RETURN_NONE;
}

PyObject* time_on_host(PyObject*) {
  auto* timers = c10d::TimerRegistry();
  const auto on_host = [timers](c10::Device) { return timers->Create(c10::kCPU, c10::Device(c10::kCPU)); };
  timers->Register(c10::kCUDA, on_host, c10::REGISTRY_PREFERRED);
  Py_RETURN_NONE;
}

PyObject* leaves(PyObject*) {
  std::vector<at::Tensor> found;
  for (auto& impl : tensors.alive()) {
    at::Tensor tensor(std::move(impl));
    if (tensor.requires_grad() && keeps_grad(tensor)) found.push_back(std::move(tensor));
  }
  return to_list(found, [](const at::Tensor& tensor) { return describe(tensor); });
}

PyObject* take_freed(PyObject*) {
  return Py_BuildValue("NN", to_list(tensors.take_freed(), PyLong_FromLongLong),
                       to_list(storages.take_freed(), PyLong_FromLongLong));
}

PyObject* tracked(PyObject*) { return PyLong_FromSize_t(tensors.size()); }

template <PyObject* (*function)(PyObject*)>
PyObject* guarded(PyObject*, PyObject* argument) {
  try {
    return function(argument);
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

PyMethodDef methods[] = {
    {"view", guarded<view>, METH_O, "Describe the tensor behind a TorchSharp handle."},
    {"original", guarded<original>, METH_O, "The very tensor behind a handle, with its place in autograd."},
    {"reroute", guarded<reroute>, METH_O, "Send the grad of (a handle) through the node of (a tensor's _cdata)."},
    {"time_on_host", guarded<time_on_host>, METH_NOARGS, "Keep DistributedDataParallel from timing with CUDA events."},
    {"leaves", guarded<leaves>, METH_NOARGS, "Describe every live tensor, seen before, that backward gives a grad."},
    {"take_freed", guarded<take_freed>, METH_NOARGS, "The ids of the tensors and the storages freed since last asked."},
    {"tracked", guarded<tracked>, METH_NOARGS, "How many tensors take_freed has to look at."},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tensor_views", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace sharpcheck

PyMODINIT_FUNC PyInit_tensor_views() { return PyModule_Create(&sharpcheck::definition); }

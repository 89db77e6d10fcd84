// The functions that Python can call.
#include <exception>

#include "comparing.h"
#include "data_parallel.h"
#include "deferring.h"
#include "elements.h"
#include "event_reader.h"
#include "generators.h"
#include "listening.h"
#include "repeating.h"
#include "sharing.h"
#include "tensor_views.h"

namespace sharpcheck {
namespace {

template <Object (*function)(Arguments), Py_ssize_t arity>
PyObject* guarded(PyObject*, Arguments arguments, Py_ssize_t count) {
  if (count != arity) return PyErr_Format(PyExc_TypeError, "it takes %zd arguments", arity);
  try {
    return function(arguments).release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

#define METHOD(name, arity, purpose) \
  {#name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(guarded<name, arity>)), METH_FASTCALL, purpose}

PyMethodDef methods[] = {
    METHOD(describe_with, 2, "Set what makes the view of a tensor, and of one that is not aligned."),
    METHOD(view, 1, "The view of the tensor behind a TorchSharp handle."),
    METHOD(leaves, 0, "The view of every live tensor, seen before, that backward gives a grad."),
    METHOD(reached_leaves, 0, "Those of them that the graphs of the latest event's tensors lead to."),
    METHOD(take_freed, 0, "The ids of the tensors and of the storages that have been freed, if it is time to look."),
    METHOD(read_with, 1, "Set the tuple of what makes each kind of record."),
    METHOD(read_event, 1, "The value of the words at an address."),
    METHOD(listen_with, 2, "The address of a C function that hands events to a listener, and any fault to the other."),
    METHOD(defer, 1, "Call this on another thread once the current event is over. The next event waits for it."),
    METHOD(repeat_for, 1, "Check repeated calls here, with this partner. See engine/repeats.py, as for the next three."),
    METHOD(lacks_recipe, 0, nullptr),
    METHOD(add_recipe, 2, nullptr),
    METHOD(wind_generators, 1, nullptr),
    METHOD(locator, 0, "The address of a C function that finds an element of the tensor behind a handle."),
    METHOD(read_gpus_in_place, 0, "The GPUs are virtual, so their memory can be read."),
    METHOD(agrees, 4, "See twins/kernels.py, as for those below."),
    METHOD(is_zero, 2, nullptr),
    METHOD(excess, 5, nullptr),
    METHOD(largest, 1, nullptr),
    METHOD(median_exceeds, 2, nullptr),
    METHOD(overwrite, 3, nullptr),
    METHOD(share, 3, nullptr),
    METHOD(digest, 1, nullptr),
    METHOD(drop_values, 1, nullptr),
    METHOD(generator_marks, 1, nullptr),
    METHOD(original, 1, "The very tensor behind a handle, with its place in autograd."),
    METHOD(reroute, 2, "Send the grad of the tensor behind a handle through the node of another tensor."),
    METHOD(time_on_host, 0, "Keep DistributedDataParallel from timing with CUDA events."),
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tensor_views", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace sharpcheck

PyMODINIT_FUNC PyInit_tensor_views() { return PyModule_Create(&sharpcheck::definition); }

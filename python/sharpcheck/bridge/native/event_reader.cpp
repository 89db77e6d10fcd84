// Turns the words that WordWriter.cs has written into Python values.
#include "event_reader.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/SmallVector.h>
#include <torch/csrc/autograd/function.h>

#include <cstring>

#include "tensor_views.h"

namespace sharpcheck {
namespace {

enum class Word : int64_t {
  kEnd, kNull, kTrue, kFalse, kInteger, kUnsigned, kReal, kText, kList, kTuple, kNames, kTensor, kParameter, kNumbers,
  kRecord, kTree, kEdges,
};

Object& makers = *new Object;
Object& listener = *new Object;

class Reader {
 public:
  explicit Reader(const int64_t* words) : next_(words) {}

  Object value() {
    switch (const auto word = static_cast<Word>(*next_++)) {
      case Word::kNull: return Object::none();
      case Word::kTrue: return Object::flag(true);
      case Word::kFalse: return Object::flag(false);
      case Word::kInteger: return Object::integer(*next_++);
      case Word::kUnsigned: return Object(PyLong_FromUnsignedLongLong(*next_++));
      case Word::kReal: return real();
      case Word::kText: return text();
      case Word::kList: return list();
      case Word::kTuple: return Object(PyList_AsTuple(list().get()));
      case Word::kNames: return names();
      case Word::kTensor:
      case Word::kParameter: return tensor(word == Word::kParameter);
      case Word::kNumbers: return numbers();
      case Word::kRecord: return record(false);
      case Word::kTree: return record(true);
      case Word::kEdges: return edges();
      default: TORCH_CHECK(false, "the host and the bridge are of different builds");
    }
  }

 private:
  bool ends() { return static_cast<Word>(*next_) == Word::kEnd && next_++; }

  Object real() {
    double number;
    std::memcpy(&number, next_++, sizeof(number));
    return Object(PyFloat_FromDouble(number));
  }

  Object text() {
    const int64_t bytes = 2 * *next_++;
    const auto* start = reinterpret_cast<const char*>(next_);
    next_ += (bytes + 7) / 8;
    int little_endian = -1;
    return Object(PyUnicode_DecodeUTF16(start, bytes, "replace", &little_endian));
  }

  Object list() {
    Object made(PyList_New(0));
    while (!ends()) check(PyList_Append(made.get(), value().get()));
    return made;
  }

  // Of two entries with one name, the first is kept.
  Object names() {
    Object made(PyDict_New());
    while (!ends()) {
      const Object name = value(), item = value();
      if (PyDict_Contains(made.get(), name.get()) == 0) check(PyDict_SetItem(made.get(), name.get(), item.get()));
    }
    return made;
  }

  Object tensor(bool is_parameter) {
    Object made = view_of(*reinterpret_cast<const at::Tensor*>(*next_++), is_parameter);
    if (tree_tensors_.get() && made.get() != Py_None) check(PyList_Append(tree_tensors_.get(), made.get()));
    return made;
  }

  Object edges() {
    const auto& node = reinterpret_cast<const at::Tensor*>(*next_++)->grad_fn();
    return Object::integer(node ? node->num_outputs() : 0);
  }

  Object numbers() {
    const auto type = static_cast<c10::ScalarType>(*next_++);
    const auto* source = reinterpret_cast<const void*>(*next_++);
    const int64_t rank = *next_++;
    const at::Tensor copy = at::detail::empty_cpu(c10::IntArrayRef(next_, rank), type);
    next_ += rank;
    if (copy.numel()) std::memcpy(copy.mutable_data_ptr(), source, copy.nbytes());
    return wrap(copy);
  }

  // A tree's maker is also given a digest of its words, and all its tensors.
  Object record(bool is_tree) {
    const int64_t* start = next_;
    PyObject* maker = PyTuple_GetItem(makers.get(), *next_++);
    if (!maker) throw PythonError{};
    if (is_tree) tree_tensors_ = Object(PyList_New(0));
    c10::SmallVector<Object, 14> fields;
    while (!ends()) fields.push_back(value());
    if (is_tree) {
      uint64_t digest = 0;
      for (; start < next_; ++start) digest = (digest ^ (digest >> 29) ^ *start) * 0x9e3779b97f4a7c15 + 1;
      fields.push_back(Object(PyLong_FromUnsignedLongLong(digest)));
      fields.push_back(std::move(tree_tensors_));
    }
    c10::SmallVector<PyObject*, 14> arguments;
    for (const Object& field : fields) arguments.push_back(field.get());
    return Object(PyObject_Vectorcall(maker, arguments.data(), arguments.size(), nullptr));
  }

  const int64_t* next_;
  Object tree_tensors_;
};

// What the host calls, on the program's own thread. libtorch keeps the modes for each thread.
int hear(const int64_t* words) {
  thread_local bool is_known = false;
  const PyGILState_STATE before = PyGILState_Ensure();
  // Python would otherwise make and destroy a state for this thread at every event.
  if (!std::exchange(is_known, true)) PyGILState_Ensure();
  const long modes = c10::GradMode::is_enabled() + 2 * c10::InferenceMode::is_enabled();
  PyObject* arguments[] = {PyLong_FromVoidPtr(const_cast<int64_t*>(words)), PyLong_FromLong(modes)};
  PyObject* answer = PyObject_Vectorcall(listener.get(), arguments, 2, nullptr);
  const bool wants_stack = answer == Py_True;
  if (!answer) {
    // The listener reports its own faults. To go on after one that it could not report would pass calls unseen.
    PyErr_Print();
    std::abort();
  }
  for (PyObject* each : {arguments[0], arguments[1], answer}) Py_DECREF(each);
  PyGILState_Release(before);
  return wants_stack;
}

}  // namespace

Object read_with(Arguments arguments) {
  makers = Object::borrowed(arguments[0]);
  return Object::none();
}

Object read_event(Arguments arguments) {
  begin_event();
  return Reader(&at_address<const int64_t>(arguments[0])).value();
}

Object listen_with(Arguments arguments) {
  listener = Object::borrowed(arguments[0]);
  return Object(PyLong_FromVoidPtr(reinterpret_cast<void*>(&hear)));
}

}  // namespace sharpcheck

// Turns the words that WordWriter.cs has written into Python values.
#include "event_reader.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/SmallVector.h>
#include <torch/csrc/autograd/function.h>

#include <cstring>

#include "tensor_views.h"
#include "words.h"

namespace sharpcheck {
namespace {

Object& makers = *new Object;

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
      case Word::kReal: return Object::real_of_bits(*next_++);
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
      fields.push_back(Object(PyLong_FromUnsignedLongLong(digest_of(start, next_))));
      fields.push_back(std::move(tree_tensors_));
    }
    c10::SmallVector<PyObject*, 14> arguments;
    for (const Object& field : fields) arguments.push_back(field.get());
    return Object(PyObject_Vectorcall(maker, arguments.data(), arguments.size(), nullptr));
  }

  const int64_t* next_;
  Object tree_tensors_;
};

}  // namespace

Object value_at(const int64_t* words) { return Reader(words).value(); }

Object read_with(Arguments arguments) {
  makers = Object::borrowed(arguments[0]);
  return Object::none();
}

Object read_event(Arguments arguments) {
  begin_event();
  return value_at(&at_address<const int64_t>(arguments[0]));
}

}  // namespace sharpcheck

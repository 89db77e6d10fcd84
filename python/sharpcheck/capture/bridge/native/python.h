#pragma once

#include <Python.h>

#include <ATen/core/Tensor.h>
#include <c10/util/bit_cast.h>

#include <initializer_list>
#include <utility>

// From libtorch_python, whose header would bring in all of pybind11.
__attribute__((visibility("default"))) PyObject* THPVariable_Wrap(const at::TensorBase& tensor);
__attribute__((visibility("default"))) extern PyObject* THPVariableClass;

namespace sharpcheck {

// Python's own error has been set.
struct PythonError {};

// The name of an attribute that is read often. It is never freed.
struct Name {
  explicit Name(const char* name) : text(PyUnicode_InternFromString(name)) {}

  PyObject* const text;
};

// An owned reference. Its holder has the GIL.
class Object {
 public:
  Object() = default;
  explicit Object(PyObject* made) : object_(made) {
    if (!made) throw PythonError{};
  }
  Object(const Object& other) : object_(Py_XNewRef(other.object_)) {}
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_XDECREF(object_); }

  static Object borrowed(PyObject* object) { return Object(Py_XNewRef(object)); }
  static Object none() { return borrowed(Py_None); }
  static Object flag(bool value) { return borrowed(value ? Py_True : Py_False); }
  static Object integer(long long value) { return Object(PyLong_FromLongLong(value)); }
  static Object address(const void* pointer) { return Object(PyLong_FromVoidPtr(const_cast<void*>(pointer))); }
  static Object real_of_bits(int64_t bits) { return Object(PyFloat_FromDouble(c10::bit_cast<double>(bits))); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

  Object operator()(std::initializer_list<PyObject*> arguments) const {
    return Object(PyObject_Vectorcall(object_, arguments.begin(), arguments.size(), nullptr));
  }

  Object operator[](const char* attribute) const { return Object(PyObject_GetAttrString(object_, attribute)); }
  Object operator[](const Name& attribute) const { return Object(PyObject_GetAttr(object_, attribute.text)); }

  // These two give null for what is not there. The first is for a dictionary.
  Object item(int64_t key) const { return item(integer(key)); }
  Object own_attribute(const Object& name) const { return Object(PyObject_GenericGetDict(object_, nullptr)).item(name); }

 private:
  Object item(const Object& key) const {
    PyObject* found = PyDict_GetItemWithError(object_, key.get());
    return found ? borrowed(found) : Object();
  }

  PyObject* object_ = nullptr;
};

inline void check(int status) {
  if (status < 0) throw PythonError{};
}

inline Object wrap(const at::Tensor& tensor) { return Object(THPVariable_Wrap(tensor)); }

inline bool is_tensor(PyObject* object) { return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass)); }

// Not one of a subclass, nor null.
inline bool is_plain_tensor(PyObject* object) { return object && Py_IS_TYPE(object, reinterpret_cast<PyTypeObject*>(THPVariableClass)); }

inline const at::Tensor& unwrap(PyObject* object) {
  struct Variable {
    PyObject_HEAD at::Tensor tensor;
  };
  TORCH_CHECK(is_tensor(object), "not a tensor");
  return reinterpret_cast<Variable*>(object)->tensor;
}

template <class T>
T& at_address(PyObject* number) {
  auto* address = static_cast<T*>(PyLong_AsVoidPtr(number));
  TORCH_CHECK(address, "not an address");
  return *address;
}

// The arguments of a function of the module. Their number has been checked.
using Arguments = PyObject* const*;

}  // namespace sharpcheck

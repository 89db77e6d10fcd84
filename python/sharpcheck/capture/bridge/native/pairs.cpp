#include "pairs.h"

#include "comparing.h"
#include "tensor_views.h"

namespace sharpcheck {
namespace {

bool has(const Object& notes, const Name& name) { return notes.get() && notes[name].get() != Py_None; }

const Name& placed_at() {
  static const Name name("placed_at");
  return name;
}

}  // namespace

Pairs::Pairs(const Object& partner)
    : twins_(partner["lockstep"]["twins"]),
      tensors_(twins_["tensors"]),
      objects_(twins_["objects"]),
      exposed_(twins_["exposed"]),
      notes_attribute_(partner["notes_attribute"]),
      place_attribute_(partner["place_attribute"]) {}

Pair Pairs::of(const at::Tensor& tensor) const {
  if (!tensor.defined() || !is_readable(tensor)) return {};
  const auto is_exposed = [&](const at::Tensor& each) { return PySet_Contains(exposed_.get(), Object::integer(storage_id(each)).get()); };
  if (PySet_Size(exposed_.get()) && (is_exposed(tensor) || (holds_grad(tensor) && is_exposed(tensor.grad())))) return {};
  const int64_t id = identify(tensor);
  return {tensor, id, tensors_.item(id)};
}

int64_t Pairs::reshapings() const {
  static const Name name("reshapings");
  return PyLong_AsLongLong(twins_[name].get());
}

void Pairs::add(const Pair& made, const Object& site, const Pair* beside) {
  check(PyDict_SetItem(tensors_.get(), Object::integer(made.id).get(), made.twin.get()));
  if (place_of(made.twin).get()) return;
  const Object inherited = beside ? place_of(beside->twin) : Object();
  PyObject* place = inherited.get() ? inherited.get() : site.get();
  const Object notes = made.twin.own_attribute(notes_attribute_);
  check(notes.get() ? PyObject_SetAttr(notes.get(), placed_at().text, place)
                    : PyObject_GenericSetAttr(made.twin.get(), place_attribute_.get(), place));
}

Object Pairs::place_of(const Object& twin) const {
  const Object notes = twin.own_attribute(notes_attribute_);
  if (!notes.get()) return twin.own_attribute(place_attribute_);
  return has(notes, placed_at()) ? notes[placed_at()] : Object();
}

bool Pairs::is_settled_argument(const Pair& pair) const {
  static const Name standing("standing");
  const Object notes = pair.twin.own_attribute(notes_attribute_);
  return !(notes.get() && PySet_Size(notes[standing].get())) && is_settled(pair, notes);
}

bool Pairs::is_settled_part(const Pair& pair) const {
  static const Name current_id("current_id");
  const Object notes = pair.twin.own_attribute(notes_attribute_);
  return !(has(notes, current_id) && PyLong_AsLongLong(notes[current_id].get()) != pair.id) && is_settled(pair, notes);
}

bool Pairs::is_settled(const Pair& pair, const Object& notes) const {
  static const Name stranded_at("stranded_at"), grad_cause("grad_cause");
  const at::Tensor &tensor = pair.tensor, &twin = unwrap(pair.twin.get());
  if (identify(tensor) != pair.id || !agree(pair.id, tensor, tensor.requires_grad(), twin)) return false;
  const bool has_grad = holds_grad(tensor);
  if ((!has_grad && !tensor.requires_grad()) || !twin.is_leaf()) return !has_grad;
  if (has(notes, stranded_at)) return false;
  const at::Tensor& pytorch = twin.grad();
  const bool was_warned_of = has(notes, grad_cause);
  if (!has_grad) return !pytorch.defined() && !was_warned_of;
  const at::Tensor& grad = tensor.grad();
  const int64_t id = identify(grad);
  if (!pytorch.defined()) return was_warned_of && holds_zeros(id, grad);
  const Object claimed = tensors_.item(id);
  return claimed.get() && unwrap(claimed.get()).is_same(pytorch) && !was_warned_of &&
         agree(id, grad, grad.requires_grad(), pytorch);
}

}  // namespace sharpcheck

// Checks a plain call that is like one which Python has settled before. engine/repeats.py is its other half.
#include "repeating.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "admission.h"
#include "comparing.h"
#include "event_reader.h"
#include "generators.h"
#include "outline.h"
#include "pairs.h"
#include "recipe.h"
#include "sharing.h"
#include "tally.h"
#include "tensor_views.h"

namespace sharpcheck {
namespace {

struct Lesson {
  Recipe recipe;
  Object site;
  // What Twins.reshapings was when Python last found the call's module as it had checked it.
  int64_t reshapings;
};

struct Digest {
  size_t operator()(const std::vector<int64_t>& words) const { return digest_of(words.data(), words.data() + words.size()); }
};

// Whether the next words are these. It moves past them if so.
bool skips(const int64_t*& next, std::initializer_list<Word> expected) {
  return std::all_of(expected.begin(), expected.end(), [&](Word word) { return static_cast<Word>(*next++) == word; });
}

class Repeater {
 public:
  explicit Repeater(const Object& partner)
      : pairs_(partner),
        admission_(partner["admit"]),
        tally_(partner, pairs_),
        forget_(partner["forget"]),
        is_same_value_(partner["is_same_value"]),
        take_over_(partner["take_over"]) {}

  bool deals_with(const int64_t* words, int modes) {
    const auto& heading = *reinterpret_cast<const Heading*>(words);
    if (twin_result_.get()) {
      const bool is_over = heading.kind == Heading::kReturn && heading.call == call_ && modes == modes_ && ends(heading.fields());
      if (!is_over) hand_over();
      let_go();
      if (is_over) return true;
      // If Python settles that call, it is not the one whose outline is here.
      if (heading.kind == Heading::kCall) forget_outline();
    } else if (heading.kind == Heading::kCall) {
      if (begins(heading, modes)) return true;
      let_go();
    }
    // Whatever Python is told may change what it admits.
    admission_.revoke();
    tally_.note_event();
    return false;
  }

  // These two are for the latest call, which Python has settled as a plain one.
  bool lacks_recipe() {
    if (lesson_) lesson_->reshapings = pairs_.reshapings();
    return has_outline_ && !lesson_;
  }

  void add_recipe(PyObject* site, PyObject* written) {
    lessons_[outline_.rest].push_back({Recipe(written, outline_), Object::borrowed(site), pairs_.reshapings()});
  }

  void wind_generators(bool to_after) {
    now_.take(admission_.generators());
    (to_after ? after_ : before_).restore(admission_.generators(), now_);
  }

 private:
  bool begins(const Heading& heading, int modes) {
    const int64_t* next = heading.fields();
    forget_outline();
    has_outline_ = reads_call(next);
    if (!has_outline_ || !skips(next, {Word::kNull, Word::kEnd}) || !finds_lesson()) return false;
    // Before the call, so that its twin can use the memory.
    if (const Object freed = take_freed_after_views(); freed.get() != Py_None) forget_({freed.get()});
    if (!finds_twins() || !admission_.covers(lesson_->site, given())) return false;
    before_.take(admission_.generators());
    twin_result_ = lesson_->recipe.follow(twins_);
    after_.take(admission_.generators());
    before_.restore(admission_.generators(), after_);
    call_ = heading.call;
    modes_ = modes;
    keep_words(&heading.list_tag, next);
    // Where PyTorch throws, Python makes the call again and judges the error.
    return twin_result_.get();
  }

  bool reads_call(const int64_t*& next) {
    outline_.clear();
    // The site, the place from which a library was called, and then the outer call, which is of no account.
    if (!outline_.add_without_leaves(next) || !outline_.add_without_leaves(next)) return false;
    next += static_cast<Word>(*next) == Word::kNull ? 1 : 2;
    site_words_ = outline_.rest.size();
    return outline_.add(next);
  }

  bool finds_lesson() {
    const auto alike = lessons_.find(outline_.rest);
    if (alike == lessons_.end()) return false;
    for (Lesson& lesson : alike->second) {
      if (!lesson.recipe.fits(outline_)) continue;
      lesson_ = &lesson;
      return lesson.recipe.can_be_followed() && (!outline_.module || lesson.reshapings == pairs_.reshapings());
    }
    return false;
  }

  bool finds_twins() {
    if (outline_.module && !twins_.emplace_back(pairs_.object(outline_.module)).get()) return false;
    for (const int64_t handle : outline_.held) {
      if (!tensors_.emplace_back(pairs_.of(tensor_at(handle))).twin.get()) return false;
    }
    for (size_t at = 0; at < outline_.leaves.size(); ++at) {
      const int64_t leaf = outline_.leaves[at];
      if (outline_.kinds[at] != Word::kTensor) {
        twins_.push_back(outline_.kinds[at] == Word::kReal ? Object::real_of_bits(leaf) : Object::integer(leaf));
      } else if (!is_plain_tensor(twins_.emplace_back(tensors_.emplace_back(pairs_.of(tensor_at(leaf))).twin).get())) {
        return false;
      }
    }
    return true;
  }

  c10::ArrayRef<Pair> held() const { return c10::ArrayRef<Pair>(tensors_).slice(0, outline_.held.size()); }
  c10::ArrayRef<Pair> given() const { return c10::ArrayRef<Pair>(tensors_).slice(outline_.held.size()); }

  // The host's words last only as long as their event, and the call may dispose what they point to.
  void keep_words(const int64_t* start, const int64_t* end) {
    words_.assign(start, end);
    for (size_t at = 0; at < tensors_.size(); ++at) {
      words_[outline_.handle_words[at] - start] = reinterpret_cast<int64_t>(&tensors_[at].tensor);
    }
    for (const auto& [word, leaf] : outline_.array_words) {
      words_[word - start] = reinterpret_cast<int64_t>(outline_.leaves.data() + leaf);
    }
  }

  bool ends(const int64_t* next) {
    if (!skips(next, {Word::kNull}) || !has_same_arguments(next)) return false;
    const int64_t* result = next;
    again_.clear();
    // No error, no second reading, no leaves and no settings.
    if (!again_.add(next) || !skips(next, {Word::kNull, Word::kFalse, Word::kNull, Word::kNull})) return false;
    now_.take(admission_.generators());
    if (!now_.is_same(after_) || !(admission_.may_draw_on_gpus() || before_.is_same_on_gpus(after_))) return false;
    for (const Pair& each : held()) {
      if (!pairs_.is_settled_part(each)) return false;
    }
    for (const Pair& each : given()) {
      if (!pairs_.is_settled_argument(each)) return false;
    }
    if (static_cast<Word>(*result) == Word::kTensor) return takes(tensor_at(result[1]));
    if (is_same_value_({value_at(result).get(), twin_result_.get()}).get() != Py_True) return false;
    count(nullptr, nullptr);
    return true;
  }

  bool has_same_arguments(const int64_t*& next) {
    again_.clear();
    if (!again_.add(next) || again_.leaves != outline_.leaves) return false;
    if (!std::equal(again_.rest.begin(), again_.rest.end(), outline_.rest.begin() + site_words_, outline_.rest.end())) return false;
    for (size_t at = 0; at < again_.handle_words.size(); ++at) {
      if (!tensor_at(*again_.handle_words[at]).is_same(tensors_[at].tensor)) return false;
    }
    return true;
  }

  bool takes(const at::Tensor& result) {
    if (!result.defined() || !is_tensor(twin_result_.get())) return false;
    const int64_t id = identify(result);
    if (const Object known = pairs_.tensor(id); known.get()) {
      const bool is_given = std::any_of(given().begin(), given().end(), [id](const Pair& each) { return each.id == id; });
      if (!is_given || known.get() != twin_result_.get()) return false;
      count(nullptr, nullptr);
      return true;
    }
    if (may_be_weight(result)) return false;
    const at::Tensor& twin = unwrap(twin_result_.get());
    if (result.requires_grad() && result.is_leaf() != twin.is_leaf()) return false;
    if (!agree(id, result, result.requires_grad(), twin)) return false;
    for (const Pair& each : held()) {
      if (result.is_alias_of(each.tensor)) return false;
    }
    for (const Pair& each : given()) {
      if (result.is_alias_of(each.tensor) != twin.is_alias_of(unwrap(each.twin.get()))) return false;
    }
    // So that it is noticed when a large one is freed.
    storage_id(result);
    admission_.extend_to(id);
    const auto is_beside = [&](const Pair& each) { return each.tensor.device() == result.device(); };
    const auto beside = std::find_if(tensors_.begin(), tensors_.end(), is_beside);
    const Pair made{result, id, twin_result_};
    count(&made, beside == tensors_.end() ? nullptr : &*beside);
    return true;
  }

  // As in engine/twins/sharing.py. Python shares its memory.
  bool may_be_weight(const at::Tensor& result) const {
    if (outline_.module || !is_readable(result) || result.nbytes() < kFewestSharedBytes || result.dim() < 2 || !result.is_leaf()) return false;
    return std::all_of(given().begin(), given().end(), [&](const Pair& each) {
      return !result.is_alias_of(each.tensor) && (each.tensor.numel() <= 1 || is_copy_on_write(each.tensor));
    });
  }

  void count(const Pair* made, const Pair* beside) { tally_.count(lesson_->site, outline_.module, made, beside); }

  void hand_over() {
    take_over_({Object::address(words_.data()).get(), Object::integer(modes_).get(), twin_result_.get()});
  }

  void forget_outline() {
    has_outline_ = false;
    lesson_ = nullptr;
  }

  void let_go() {
    twin_result_ = {};
    twins_.clear();
    tensors_.clear();
  }

  Pairs pairs_;
  Admission admission_;
  Tally tally_;
  Object forget_, is_same_value_, take_over_;
  std::unordered_map<std::vector<int64_t>, std::deque<Lesson>, Digest> lessons_;

  // The latest call. It is under way here for as long as it has a twin's result.
  bool has_outline_ = false;
  Outline outline_, again_;
  size_t site_words_ = 0;
  Lesson* lesson_ = nullptr;
  int64_t call_ = 0;
  int modes_ = 0;
  std::vector<int64_t> words_;
  // The module's, and then the arguments'.
  std::vector<Pair> tensors_;
  std::vector<Object> twins_;
  Object twin_result_;
  Positions before_, after_, now_;
};

// Never destroyed, since the process ends with a thread in the middle of an event.
Repeater* repeater = nullptr;

Repeater& started_repeater() {
  TORCH_CHECK(repeater, "repeat_for has not been called");
  return *repeater;
}

}  // namespace

bool is_dealt_with(const int64_t* words, int modes) { return repeater && repeater->deals_with(words, modes); }

Object repeat_for(Arguments arguments) {
  repeater = new Repeater(Object::borrowed(arguments[0]));
  return Object::none();
}

Object lacks_recipe(Arguments) { return Object::flag(started_repeater().lacks_recipe()); }

Object add_recipe(Arguments arguments) {
  started_repeater().add_recipe(arguments[0], arguments[1]);
  return Object::none();
}

Object wind_generators(Arguments arguments) {
  started_repeater().wind_generators(arguments[0] == Py_True);
  return Object::none();
}

}  // namespace sharpcheck

#include "lang/arguments.h"

namespace tegula::lang {

Tile::Tile(Scalar value) : Tile(Recorder::current().declare({.number = value})) {}

// Containers copy and assign freely, so a tile that can no longer be used is refused only where its value is needed.
Tile::Tile(const Tile& other) : recording_(other.recording_), variable_(other.variable_) {
  if (Recorder* recorder = Recorder::owner(other)) variable_ = recorder->declare(recorder->read(other)).variable_;
}

Tile::~Tile() {
  if (Recorder* recorder = Recorder::owner(*this)) recorder->forget(*this);
}

Tile& Tile::operator=(const Tile& other) {
  if (this == &other) return *this;
  Recorder& recorder = Recorder::current();
  recorder.assign(*this, recorder.read(other));
  return *this;
}

Tile& Tile::operator=(Scalar value) {
  Recorder& recorder = Recorder::current();
  Recorder::Content content{.number = value};
  if (Recorder::owner(*this) != nullptr && !recorder.read(*this).number) {
    const Type type{dtype(), shape()};
    const std::optional<Value> typed = recorder.conform(content, type);
    if (!typed) recorder.refuse(str("the number ", value.to<double>(), " is assigned to a tile of ", type.dtype));
    content = {*typed};
  }
  recorder.assign(*this, content);
  return *this;
}

Dtype Tile::dtype() const {
  Recorder& recorder = Recorder::current();
  return recorder.dtype(recorder.read(*this));
}

Shape Tile::shape() const {
  Recorder& recorder = Recorder::current();
  return recorder.shape(recorder.read(*this));
}

std::int64_t Tile::shape(int axis) const {
  const Shape extents = shape();
  return extents[resolve_axis(Recorder::current(), "shape", axis, extents.size())];
}

int Tile::ndim() const { return static_cast<int>(shape().size()); }

}  // namespace tegula::lang

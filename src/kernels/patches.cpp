#include "kernels/patches.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/extent.h"
#include "kernels/blocking.h"

namespace tegula::kernels {

using namespace lang;

bool suits_bulk_copy(std::int64_t channels, Dtype dtype, const Target& target) {
  const MatrixInstruction* mma = target.matrix_instruction(dtype, dtype);
  const std::int64_t bytes = channels * itemsize(dtype);
  return target.bulk_copy && mma != nullptr && !mma->needs_k_contiguous && bytes >= 32 && bytes % 16 == 0;
}

bool suits_bulk_copy(const Operand& images, const Sweep& sweep, const Target& target) {
  const auto& [down, across, transposed] = sweep;
  // The last row of one phase would otherwise lie beyond the edge, where TMA does not know it.
  const bool whole_phases = transposed || (images.shape[2] % down.stride == 0 && images.shape[3] % across.stride == 0);
  return suits_bulk_copy(images.shape[4], images.dtype, target) && whole_phases && has_aligned_rows(images) &&
         images.strides[4] == 1 &&
         std::all_of(images.strides.begin(), images.strides.end() - 1, [](std::int64_t stride) { return stride > 1; });
}

Tile places_in_box(const Shape& box, int axis) {
  const Tile place = iota({element_count(box), 1});
  return place >> exact_log2(element_count({box.begin() + axis + 1, box.end()})) & (box[axis] - 1);
}

Patches::Patches(const Operand& images, const Sweep& sweep, Shape box)
    : box_(std::move(box)),
      stride_down_(sweep.transposed ? 1 : sweep.down.stride),
      stride_across_(sweep.transposed ? 1 : sweep.across.stride),
      in_bulk_(suits_bulk_copy(images, sweep, target())),
      view_(input(in_bulk_ && (stride_down_ > 1 || stride_across_ > 1) ? by_phase(images) : images)) {}

// What a tap sees are neighbours within one phase of the stride. TMA has no axis to spare for the phases, so they share
// that of the groups.
Operand Patches::by_phase(Operand images) {
  const Shape counts{images.shape[1], stride_down_, stride_across_};
  Strides distances(counts.size());
  for (std::size_t i = 0; i < counts.size(); ++i) distances[i] = counts[i] > 1 ? images.strides[i + 1] : 0;
  images.strides[1] = std::gcd(distances[0], std::gcd(distances[1], distances[2]));
  images.shape[1] = 1;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    phase_steps_.push_back(index_parameter(distances[i] / images.strides[1]));
    images.shape[1] += (counts[i] - 1) * (distances[i] / images.strides[1]);
  }
  for (const int axis : {2, 3}) {
    images.shape[axis] /= counts[axis - 1];
    images.strides[axis] *= counts[axis - 1];
  }
  return images;
}

Tile Patches::operator()(const std::vector<Tile>& origin, std::int64_t channels) const {
  const Shape tile{element_count(box_), channels};
  const Tile &image = origin[0], &group = origin[1], &y = origin[2], &x = origin[3], &channel = origin[4];
  const bool is_run = box_.back() == tile.front();
  const auto in_one_piece = [&](const std::vector<Tile>& corner) {
    return is_run ? load(view_, corner, tile)
                  : reshape(load(view_, corner, {box_[0], 1, box_[1], box_[2], channels}), tile);
  };
  if (!phase_steps_.empty()) {
    const Tile phase = group * phase_steps_[0] + remainder(y, stride_down_) * phase_steps_[1] +
                       remainder(x, stride_across_) * phase_steps_[2];
    return in_one_piece({image, phase, floor_divide(y, stride_down_), floor_divide(x, stride_across_), channel});
  }
  if (in_bulk_ || (is_run && stride_across_ == 1)) return in_one_piece(origin);

  const auto moved = [&](const Tile& first, int axis, std::int64_t stride) {
    const Tile distance = is_run ? iota({tile.front(), 1}) : places_in_box(box_, axis);
    return box_[axis] == 1 && axis < 2 ? first : first + (stride == 1 ? distance : distance * index_parameter(stride));
  };
  return load(view_, {moved(image, 0, 1), group, moved(y, 1, stride_down_), moved(x, 2, stride_across_), channel},
              tile);
}

}  // namespace tegula::kernels

#include "device/cpu/steps.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tegula::cpu {

Step scalar_step(std::vector<Instruction> code) {
  return [code = std::move(code)](Frame& frame) {
    std::uint64_t* scalars = frame.scalars;
    for (const auto& [loop, result, operands] : code) {
      loop(scalars + result, scalars + operands[0], scalars + operands[1], scalars + operands[2], 1);
    }
  };
}

Step view_step(int result, Register source, std::vector<int> axes, const Axes& start) {
  return [=, axes = std::move(axes)](Frame& frame) {
    const Strided tile = frame.view(source);
    Strided& view = frame.tiles[result];
    view.data = tile.at(start, max_rank);
    for (std::size_t i = 0; i < axes.size(); ++i) view.strides[i] = axes[i] < 0 ? 0 : tile.strides[axes[i]];
  };
}

Step reshape_step(const Home& home, Register source, const Form& source_form) {
  return [=, dense = source_form.dense_strides()](Frame& frame) {
    const Strided tile = frame.view(source);
    if (source_form.dense_from(tile) == 0) {
      frame.tiles[home.index] = {tile.data, home.strides};
    } else {
      copy({frame.settle(home).data, dense}, tile, source_form);
    }
  };
}

Step constant_step(int result, std::vector<std::byte> elements, const Axes& strides) {
  return
      [=, elements = std::move(elements)](Frame& frame) mutable { frame.tiles[result] = {elements.data(), strides}; };
}

Step settle_step(const Home& home) {
  return [=](Frame& frame) { frame.settle(home); };
}

Step copy_step(const Home& home, Register source, const Form& source_form, const Axes& start) {
  return [=](Frame& frame) {
    copy({frame.settle(home).at(start, source_form.rank), home.strides}, frame.view(source), source_form);
  };
}

Step extract_step(int result, Register source, int itemsize) {
  return with_word(itemsize, [=]<class T>(T) -> Step {
    return [=](Frame& frame) { element<T>(frame.scalar(result)) = element<T>(frame.view(source).data); };
  });
}

Step gather_step(const Home& home, const Form& form, Register source, Register positions, int axis, std::int64_t size) {
  return with_word(form.itemsize, [&]<class T>(T) -> Step {
    return [=, along = form.row_axis()](Frame& frame) {
      Strided table = frame.view(source);
      const std::int64_t stride = std::exchange(table.strides[axis], 0);
      const Strided picks = frame.view(positions);
      T* out = &element<T>(frame.settle(home).data);
      for_each_position(form.extents, along, [&](const Axes& position) {
        std::byte* row = table.at(position, along);
        std::byte* pick = picks.at(position, along);
        if (picks.strides[along] == 0) {
          row += std::clamp<std::int64_t>(element<std::int32_t>(pick), 0, size - 1) * stride;
          copy_row(reinterpret_cast<std::byte*>(out), sizeof(T), row, table.strides[along], form.extents[along],
                   sizeof(T));
          out += form.extents[along];
          return;
        }
        for (std::int64_t i = 0; i < form.extents[along];
             ++i, row += table.strides[along], pick += picks.strides[along]) {
          *out++ = element<T>(row + std::clamp<std::int64_t>(element<std::int32_t>(pick), 0, size - 1) * stride);
        }
      });
    };
  });
}

Step fold_step(const Home& home, Register source, const Form& source_form, Fold fold) {
  return [=, along = source_form.row_axis()](Frame& frame) {
    constexpr int size = sizeof(float);
    const Strided tile = frame.view(source);
    const std::int64_t count = source_form.extents[along];
    float* out = &element<float>(frame.settle(home).data);
    for_each_position(source_form.extents, along, [&](const Axes& position) {
      std::byte* row = tile.at(position, along);
      if (tile.strides[along] != size) {
        copy_row(frame.work, size, row, tile.strides[along], count, size);
        row = frame.work;
      }
      *out++ = fold(&element<float>(row), count);
    });
  };
}

Step dot_step(const Home& sum, Register a, Register b, std::int64_t m, std::int64_t n, std::int64_t k,
              DotLoop multiply) {
  return [=, multiply = std::move(multiply)](Frame& frame) {
    multiply({frame.view(a), frame.view(b), frame.settle(sum).data, m, n, k, frame.work});
  };
}

Step check_step(Register condition, const Form& form, std::string message, std::vector<Shown> values) {
  return [=, along = form.row_axis(), message = std::move(message), values = std::move(values)](Frame& frame) {
    const Strided holds = frame.view(condition);
    for_each_position(form.extents, along, [&](Axes position) {
      std::byte* row = holds.at(position, along);
      std::int64_t i = 0;
      if (holds.strides[along] == 1 && std::memchr(row, 0, form.extents[along]) == nullptr) return;
      while (i < form.extents[along] && element<std::uint8_t>(row + i * holds.strides[along]) != 0) ++i;
      if (i == form.extents[along] || frame.failure.message != nullptr) return;
      position[along] = i;
      frame.failure.message = &message;
      for (std::size_t j = 0; j < values.size(); ++j) {
        frame.failure.values[j] = read_integer(frame.view(values[j].source).at(position, form.rank), values[j].dtype);
      }
    });
  };
}

Step for_step(const Counter& counter, Steps body) {
  return [=, body = std::move(body)](Frame& frame) {
    // Counts the trips first, since the counter may overflow after the last.
    const auto [start, step, trips] = with_integer(counter.dtype, [&]<class T>(T) {
      const auto read = [&](int index) { return element<T>(frame.scalar(index)); };
      const auto bits = [&](int index) { return static_cast<std::uint64_t>(read(index)); };
      const bool runs = read(counter.step) > 0 && read(counter.start) < read(counter.stop);
      const std::uint64_t count = runs ? (bits(counter.stop) - bits(counter.start) - 1) / bits(counter.step) + 1 : 0;
      return std::array{bits(counter.start), bits(counter.step), count};
    });
    for (std::uint64_t trip = 0; trip < trips; ++trip) {
      frame.scalars[counter.value] = start + trip * step;
      run(body, frame);
    }
  };
}

Step if_step(int condition, Steps then, Steps otherwise) {
  return [=, then = std::move(then), otherwise = std::move(otherwise)](Frame& frame) {
    run(frame.truth(condition) ? then : otherwise, frame);
  };
}

Step while_step(int condition, Steps test, Steps body) {
  return [=, test = std::move(test), body = std::move(body)](Frame& frame) {
    for (run(test, frame); frame.truth(condition); run(test, frame)) run(body, frame);
  };
}

}  // namespace tegula::cpu

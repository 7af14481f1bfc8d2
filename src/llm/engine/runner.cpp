#include "llm/engine/runner.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/extent.h"
#include "core/text.h"
#include "llm/engine/in_place.h"
#include "tegula/ops.h"

namespace tegula::llm {

/// The tensors of some steps over one batch. A step leaves in them all that the next one needs.
class Runner::Pass {
 public:
  /// For the next chunk of a text.
  Pass(Runner& runner, const Sequence& sequence) : runner_(runner) {
    const Cache::Lease& lease = *sequence.lease;
    const Chunk& chunk = lease.chunks[lease.next_chunk];
    // No position may lie beyond the context.
    const std::int64_t wide = Chunking::step_width(chunk, lease.length);
    span_ = runner.cache_.span_for(chunk.first + wide);
    width_ = std::min(wide, span_ - chunk.first);
    add(sequence, chunk.first, std::min(width_, lease.length - chunk.first));
    upload(1);
  }

  /// For so many further tokens of each text.
  Pass(Runner& runner, std::span<Sequence* const> batch, std::int64_t steps) : runner_(runner), decodes_(true) {
    span_ = runner.cache_.span_for(std::ranges::max(batch, {}, &Sequence::length)->length() + steps - 1);
    for (const Sequence* sequence : batch) add(*sequence, sequence->length() - 1, 1);
    upload(ceil_pow2(std::ssize(batch)));
  }

  std::int64_t size() const { return ids_.shape(0); }
  const Tensor& lengths() const { return lengths_; }

  /// Makes the logits after each sequence's last token.
  Update forward() {
    Update update{.inputs = {&ids_, &places_},
                  .outputs = {&lengths_, &logits_},
                  .key = str("forward ", decodes_, is_long_, runner_.cache_.is_paged(), span_),
                  .work = [this] { trace(); }};
    for (Tensor& tensor : runner_.cache_.tensors()) update.outputs.push_back(&tensor);
    for (const State& state : runner_.cache_.states()) update.key += state.kind == State::Kind::history ? 'h' : 'r';
    return update;
  }

  /// Makes the next step's tokens of those logits.
  Update choose(Sampler& sampler) {
    Update update{sampler.inputs(), sampler.outputs(), sampler.key(),
                  [this, &sampler] { ids_ = sampler.choose(logits_, lengths_); }};
    update.inputs.insert(update.inputs.end(), {&logits_, &lengths_});
    update.outputs.push_back(&ids_);
    return update;
  }

  /// Both as one program, which saves the host a submission.
  Update whole(Sampler& sampler) {
    const Update first = forward(), second = choose(sampler);
    Update both{sampler.inputs(), second.outputs, first.key + second.key, [this, first, second] {
                  first.work();
                  second.work();
                  forget_logits();
                }};
    both.inputs.push_back(&places_);
    std::ranges::remove_copy(first.outputs, std::back_inserter(both.outputs), &logits_);
    return both;
  }

  void forget_ids() { ids_ = {}; }
  void forget_logits() { logits_ = {}; }

 private:
  /// The columns of `places_`.
  enum Column : std::uint8_t { count_column, row_column, first_page };

  std::int64_t columns() const {
    return first_page + (runner_.cache_.is_paged() ? ceil_div(span_, runner_.cache_.page_tokens()) : 0);
  }

  void add(const Sequence& sequence, std::int64_t start, std::int64_t count) {
    const Cache::Lease& lease = *sequence.lease;
    is_long_ = lease.is_long;
    const auto tokens = std::span(sequence.text()).subspan(start, count);
    host_.ids.insert(host_.ids.end(), tokens.begin(), tokens.end());
    // The padding repeats the last token: one that the text lacks might overflow, and attention would spread the NaN.
    host_.ids.insert(host_.ids.end(), width_ - count, tokens.back());
    host_.lengths.push_back(static_cast<std::int32_t>(start));
    const std::size_t end = host_.places.size() + columns();
    host_.places.insert(host_.places.end(), {static_cast<std::int32_t>(count), lease.row});
    host_.places.insert(host_.places.end(), lease.pages.pages().begin(), lease.pages.pages().end());
    host_.places.resize(end, -1);
  }

  /// With sequences that have no token, up to `size`.
  void upload(std::int64_t size) {
    for (std::int64_t place = std::ssize(host_.lengths); place < size; ++place) {
      host_.ids.push_back(host_.ids.front());
      host_.lengths.push_back(0);
      host_.places.push_back(0);
      host_.places.resize((place + 1) * columns(), -1);
    }
    const TensorOptions there{.device = runner_.decoder_->device};
    ids_ = asarray(host_.ids, {size, width_}, there);
    lengths_ = asarray(host_.lengths, {size}, there);
    places_ = asarray(host_.places, {size, columns()}, there);
  }

  void trace() {
    const Decoder& decoder = *runner_.decoder_;
    Cache& cache = runner_.cache_;
    const auto column = [&](int which) { return squeeze(slice(places_, 1, {which, which + 1}), 1); };
    const Tensor counts = column(count_column), rows = column(row_column);
    Batch batch{ids_, lengths_, counts, span_, is_long_};
    if (cache.is_paged()) batch.pages = slice(places_, 1, {.start = first_page});
    if (cache.is_paged() && decodes_) batch.rows = rows;

    Tensor hidden;
    if (cache.is_paged() && !decodes_) {
      // Beside the work of a chunk, copying its row out and back costs little.
      std::vector<Tensor> own = cache.take_row(rows);
      hidden = decoder.hidden_states({batch, cache.states(), own});
      cache.put_row(own, rows);
    } else {
      hidden = decoder.hidden_states({batch, cache.states(), cache.tensors()});
    }
    if (width_ > 1) hidden = take(hidden, counts - 1, {.axis = 1});
    logits_ = reshape(decoder.logits(hidden), {size(), -1});
    lengths_ = lengths_ + counts;
  }

  Runner& runner_;
  std::int64_t width_ = 1, span_ = 0;
  bool decodes_ = false, is_long_ = false;
  struct {
    std::vector<std::int32_t> ids, lengths, places;
  } host_;
  Tensor ids_, places_, logits_;
  Tensor lengths_;  ///< How many tokens of each text the cache holds.
};

bool Runner::admit(Sequence& sequence) {
  sequence.lease = cache_.admit(sequence.text());
  if (sequence.lease) adjustments_.start(sequence);
  return sequence.lease.has_value();
}

Tensor Runner::read_chunk(Sequence& sequence) {
  Cache::Lease& lease = *sequence.lease;
  cache_.begin_chunk(lease);
  Pass pass(*this, sequence);
  pass.forward().run(programs_);
  cache_.end_chunk(lease, sequence.text());
  if (!lease.is_read()) return pass.lengths();

  Sampler sampler(std::array{&sequence}, 1, adjustments_);
  pass.forget_ids();
  pass.choose(sampler).run(programs_);
  return sampler.log();
}

Tensor Runner::decode(std::span<Sequence* const> batch, std::int64_t steps) {
  Pass pass(*this, batch, steps);
  Sampler sampler(batch, pass.size(), adjustments_);
  if (!cache_.is_paged()) {
    const Update whole = pass.whole(sampler);
    for (std::int64_t step = 0; step < steps; ++step) whole.run(programs_);
    return sampler.log();
  }
  // The settings in a batch change all the time, and must not make the model's program be traced again.
  const Update forward = pass.forward(), choose = pass.choose(sampler);
  for (std::int64_t step = 0; step < steps; ++step) {
    forward.run(programs_);
    pass.forget_ids();
    choose.run(programs_);
    pass.forget_logits();
  }
  return sampler.log();
}

Explanation Runner::explain(Sequence& sequence, const ExplainOptions& options) {
  admit(sequence);
  const std::array batch{&sequence};
  Pass pass(*this, batch, 1);
  Sampler sampler(batch, 1, adjustments_);
  return pass.whole(sampler).explain(options);
}

}  // namespace tegula::llm

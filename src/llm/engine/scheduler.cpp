#include "llm/engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "core/extent.h"
#include "core/interrupt.h"
#include "core/text.h"

namespace tegula::llm {
namespace {

// Reading a token waits for the device to fall idle, so a fast one runs a burst of steps between reads. A burst is
// short enough that text flows evenly, and that little is wasted after the last token.
constexpr double burst_seconds = 0.03;

bool has_ended(const std::shared_ptr<Sequence>& sequence) { return sequence->has_ended(); }

bool is_out_of_memory(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    return error.code() == ErrorCode::out_of_memory;
  } catch (...) {
    return false;
  }
}

}  // namespace

Scheduler::Scheduler(const Decoder& decoder, JitCache programs, const CacheLimits& limits, std::int64_t max_waiting)
    : decoder_(&decoder),
      programs_(std::move(programs)),
      limits_(limits),
      max_waiting_(max_waiting),
      max_running_(limits.sequences) {
  clear();
}

std::shared_ptr<Channel> Scheduler::submit(Request request) {
  const auto sequence = std::make_shared<Sequence>(std::move(request), *decoder_);
  const std::scoped_lock lock(mutex_);
  std::erase_if(open_, [](const auto& channel) { return channel->is_closed(); });
  if (std::ssize(open_) - limits_.sequences >= max_waiting_) {
    fail(ErrorCode::unavailable, "the engine's queue is full: it has ", open_.size(), " requests, and its limits are ",
         limits_.sequences, " that run and ", max_waiting_, " that wait");
  }
  ++requests_;
  open_.push_back(sequence->channel());
  std::erase_if(arrivals_, has_ended);
  arrivals_.push_back(sequence);
  arrived_.notify_one();
  return sequence->channel();
}

EngineStats Scheduler::stats() const {
  const std::scoped_lock lock(mutex_);
  EngineStats stats = published_;
  stats.requests = requests_;
  const auto open = std::ranges::count_if(open_, [](const auto& channel) { return !channel->is_closed(); });
  stats.waiting = std::max<std::int64_t>(open - stats.running, 0);
  return stats;
}

void Scheduler::preallocate() {
  runner_->cache().preallocate();
  publish();
}

bool Scheduler::wait_for_work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, stop, [&] { return !arrivals_.empty() || !waiting_.empty() || !running_.empty(); });
  return !stop.stop_requested();
}

void Scheduler::step() {
  take_arrivals();
  remove_ended();
  // Steps that only decode are short, and after an interrupt between them all can go on.
  std::optional<Uninterrupted> to_the_end;
  if (waiting_.empty() && (running_.empty() || running_.back()->lease->is_read())) to_the_end.emplace();
  try {
    if (flights_.empty()) launch();
    collect();
    const bool is_steady = std::ranges::none_of(changed_, has_ended);
    remove_ended();
    take_arrivals();
    // A fast device works on while the tokens are handed over. On a slow one, or where the next step may have to be
    // compiled, that would only delay them.
    if (burst_ > 1 && is_steady && waiting_.empty()) launch();
  } catch (...) {
    recover();
  }
  publish();
}

void Scheduler::take_arrivals() {
  const std::scoped_lock lock(mutex_);
  std::ranges::move(std::exchange(arrivals_, {}), std::back_inserter(waiting_));
}

void Scheduler::remove_ended() {
  for (auto sequence = running_.begin(); sequence != running_.end();) {
    if (!has_ended(*sequence)) {
      ++sequence;
      continue;
    }
    runner_->cache().release(*(*sequence)->lease);
    sequence = running_.erase(sequence);
    max_running_ = std::min(max_running_ + 1, limits_.sequences);
  }
  std::erase_if(waiting_, has_ended);
  std::erase_if(flights_, [](const Flight& flight) { return std::ranges::all_of(flight.batch, has_ended); });
}

void Scheduler::requeue(Entry sequence) {
  runner_->cache().release(*sequence->lease);
  sequence->lease.reset();
  std::erase(running_, sequence);
  waiting_.push_front(std::move(sequence));
}

void Scheduler::launch() {
  launched_at_ = std::chrono::steady_clock::now();
  std::vector<Entry> batch;
  for (const Entry& sequence : std::vector(running_)) {
    if (!sequence->lease->is_read()) continue;
    // A text that has outgrown the short context is read again.
    if (sequence->lease->is_long != decoder_->is_long(sequence->length())) {
      requeue(sequence);
    } else {
      batch.push_back(sequence);
    }
  }
  if (read_prompts()) burst_ = 1;
  if (!batch.empty()) decode(batch, burst_);
}

bool Scheduler::admit_next() {
  if (waiting_.empty() || std::ssize(running_) >= max_running_) return false;
  // It counts as running at once, so that an error is laid at its door too.
  Sequence& sequence = *running_.emplace_back(waiting_.front());
  waiting_.pop_front();
  ++admissions_;
  if (!runner_->admit(sequence)) {
    waiting_.push_front(running_.back());
    running_.pop_back();
    return false;
  }
  if (sequence.note_admission(sequence.lease->cached_tokens)) {
    counts_.prompt_tokens += sequence.length();
    counts_.cached_tokens += sequence.lease->cached_tokens;
  }
  return true;
}

bool Scheduler::read_prompts() {
  std::int64_t tokens = 0;
  while (tokens < runner_->cache().chunking().tokens_per_round()) {
    if ((running_.empty() || running_.back()->lease->is_read()) && !admit_next()) break;
    const Entry& sequence = running_.back();
    const Cache::Lease& lease = *sequence->lease;
    tokens += lease.chunks[lease.next_chunk].width;
    Tensor log = runner_->read_chunk(*sequence);
    // There is no need to wait for a chunk that another follows.
    if (!flights_.empty() && flights_.back().steps == 0) flights_.pop_back();
    flights_.push_back({{sequence}, std::move(log), lease.is_read() ? 1 : 0});
    ++counts_.steps;
  }
  return tokens > 0;
}

std::int64_t Scheduler::limit_burst(const std::vector<Entry>& batch, std::int64_t wanted) const {
  std::int64_t steps = wanted, longest = 0;
  for (const Entry& sequence : batch) {
    const std::int64_t length = sequence->length();
    steps = std::min(steps, sequence->mask().empty() ? sequence->request().limit - length : 1);
    if (decoder_->short_context && !sequence->lease->is_long) {
      steps = std::min(steps, *decoder_->short_context - length + 1);
    }
    longest = std::max(longest, length);
  }
  // A step's span, and so how it rounds, must not depend on where a burst happens to start.
  return std::min(steps, runner_->cache().span_for(longest) - longest + 1);
}

void Scheduler::decode(const std::vector<Entry>& batch, std::int64_t wanted) {
  const std::int64_t steps = limit_burst(batch, wanted);
  for (const Entry& sequence : batch) {
    while (sequence->lease && !runner_->cache().extend(*sequence->lease, sequence->length() + steps - 1)) {
      requeue(running_.back());
      ++counts_.preemptions;
    }
  }
  for (const bool is_long : {false, true}) {
    Flight flight{.steps = steps, .decodes = true};
    std::vector<Sequence*> members;
    for (const Entry& sequence : batch) {
      if (sequence->lease && sequence->lease->is_long == is_long) {
        members.push_back(flight.batch.emplace_back(sequence).get());
      }
    }
    if (members.empty()) continue;
    flight.log = runner_->decode(members, steps);
    flights_.push_back(std::move(flight));
    counts_.steps += steps;
  }
}

void Scheduler::collect() {
  for (const Flight& flight : std::exchange(flights_, {})) {
    const TokenLog log(flight.log);
    const double seconds = seconds_since(launched_at_);
    if (flight.decodes) {
      const double fitting = burst_seconds / seconds * static_cast<double>(flight.steps);
      burst_ = static_cast<std::int64_t>(std::clamp<double>(fitting, 1, longest_burst));
    }
    for (std::int64_t place = 0; place < std::ssize(flight.batch); ++place) {
      Sequence& sequence = *changed_.emplace_back(flight.batch[place]);
      const std::int64_t length = sequence.length();
      if (flight.decodes) sequence.note_decoding(flight.steps, seconds);
      for (std::int64_t step = 0; step < flight.steps && !sequence.has_ended(); ++step) log.give(step, place, sequence);
      counts_.generated_tokens += sequence.length() - length;
    }
  }
}

void Scheduler::recover() {
  std::erase_if(running_, has_ended);
  // The cache never shrinks, so what earlier sequences made it take may be the memory that was lacking.
  const bool may_fit = admissions_ > 1 && is_out_of_memory(std::current_exception());
  if (running_.size() == 1 && !may_fit) {
    changed_.emplace_back(running_.front())->fail(std::current_exception());
    running_.clear();
    max_running_ = limits_.sequences;
  } else if (!running_.empty()) {
    max_running_ = ceil_div(std::ssize(running_), 2);
    counts_.preemptions += std::ssize(running_);
  }
  clear();
}

void Scheduler::clear() {
  for (const Entry& sequence : running_) sequence->lease.reset();
  waiting_.insert(waiting_.begin(), running_.begin(), running_.end());
  running_.clear();
  flights_.clear();
  admissions_ = 0;
  runner_ = std::make_unique<Runner>(*decoder_, programs_, limits_);
  publish();
}

void Scheduler::publish() {
  const Cache& cache = runner_->cache();
  counts_.running = std::ssize(running_);
  counts_.page_tokens = cache.page_tokens();
  counts_.pages_cached = cache.pool().idle_pages();
  counts_.pages_free = cache.pool().empty_pages() + counts_.pages_cached;
  counts_.pages_used = cache.pool().size() - counts_.pages_free;
  counts_.cache_nbytes = cache.nbytes();
  {
    // First, so that whoever has read a generation's end sees its pages free.
    const std::scoped_lock lock(mutex_);
    published_ = counts_;
  }
  for (const Entry& sequence : std::exchange(changed_, {})) sequence->deliver();
}

}  // namespace tegula::llm

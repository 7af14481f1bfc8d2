#include "text/grammar/automaton.h"

#include <algorithm>
#include <unordered_set>

#include "core/text.h"

namespace tegula::grammar {
namespace {

/// In visits to nodes, of which a mask usually needs a few thousand. So many take about a tenth of a second.
constexpr std::size_t max_work = 2'000'000;
constexpr std::size_t work_of_a_state = 64;
constexpr std::size_t bytes_of_a_set = 96;

}  // namespace

std::int32_t Automaton::ItemSets::number(Items items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
  const auto [entry, is_new] = numbers_.try_emplace(std::move(items), size());
  if (is_new) sets_.push_back(&entry->first);
  return entry->second;
}

Automaton::Automaton(std::shared_ptr<const Network> network) : network_(std::move(network)) {
  transitions_.emplace_back().fill(rejected);
}

void Automaton::renew_allowance() { work_ = 0; }

void Automaton::spend(std::size_t work) {
  work_ += work;
  if (work_ > max_work)
    fail(ErrorCode::unsupported, "the grammar is too ambiguous: a token's mask would take too long");
}

Automaton::State Automaton::start() { return closure({{network_->start, empty_stack}}); }

Automaton::State Automaton::next(State state, std::string_view bytes) {
  for (const char byte : bytes) state = next(state, static_cast<std::uint8_t>(byte));
  return state;
}

// `done` is the first node that a state can hold.
bool Automaton::can_end(State state) const { return state != rejected && states_[state].front().node == Network::done; }
bool Automaton::can_go_on(State state) const {
  return state != rejected && states_[state].back().node != Network::done;
}

Automaton::State Automaton::add_transition(State state, std::uint8_t byte) {
  // The bytes around this one that the same items read have the same transition.
  int first = 0, last = 255;
  Items moved;
  spend(states_[state].size());
  for (const auto& [id, stack] : states_[state]) {
    if (id == Network::done) continue;
    const Node& node = network_->nodes[id];
    if (byte < node.bytes.first) {
      last = std::min(last, node.bytes.first - 1);
    } else if (byte > node.bytes.last) {
      first = std::max(first, node.bytes.last + 1);
    } else {
      first = std::max<int>(first, node.bytes.first);
      last = std::min<int>(last, node.bytes.last);
      moved.push_back({node.next, stack});
    }
  }
  State target = rejected;
  if (const auto known = closures_.find(moved); known != closures_.end()) {
    target = known->second;
  } else if (!moved.empty()) {
    target = closure(moved);
    nbytes_ += bytes_of_a_set + moved.size() * sizeof(Item);
    closures_.emplace(std::move(moved), target);
  }
  std::fill(transitions_[state].begin() + first, transitions_[state].begin() + last + 1, target);
  return target;
}

Automaton::State Automaton::closure(Items pending) {
  Items found;
  std::unordered_set<std::int64_t> seen;
  std::map<NodeId, Items> calls;  // For each rule, where it is to return.
  while (!pending.empty()) {
    const Item item = pending.back();
    pending.pop_back();
    spend(1);
    if (seen.insert(std::int64_t{item.node} << 32 | item.stack).second) {
      switch (const Node& node = network_->nodes[item.node]; node.kind) {
        case Node::Kind::dead: break;
        case Node::Kind::byte: found.push_back(item); break;
        case Node::Kind::fork:
          pending.insert(pending.end(), {{node.next, item.stack}, {node.other, item.stack}});
          break;
        case Node::Kind::call: calls[node.other].push_back({node.next, item.stack}); break;
        case Node::Kind::done:
          if (item.stack == empty_stack) found.push_back(item);
          pending.insert(pending.end(), stacks_[item.stack].begin(), stacks_[item.stack].end());
          break;
      }
    }
    if (!pending.empty()) continue;
    for (auto& [rule, returns] : std::exchange(calls, {})) pending.push_back({rule, stack_of(std::move(returns))});
  }
  return state_of(std::move(found));
}

Automaton::State Automaton::state_of(Items items) {
  const State state = states_.number(std::move(items));
  if (state < std::ssize(transitions_)) return state;
  transitions_.emplace_back().fill(unknown);
  nbytes_ += sizeof(transitions_[0]) + bytes_of_a_set + states_[state].size() * sizeof(Item);
  spend(work_of_a_state);
  return state;
}

Automaton::Stack Automaton::stack_of(Items returns) {
  const Stack fresh = stacks_.size(), stack = stacks_.number(std::move(returns));
  if (stack == fresh) nbytes_ += bytes_of_a_set + stacks_[stack].size() * sizeof(Item);
  return stack;
}

// A stack has a higher number than those below it, so one pass down finds all that are in use, and one up copies them.
Automaton::State Automaton::adopt(const Automaton& other, State state) {
  std::vector<bool> in_use(other.stacks_.size());
  for (const Item& item : other.states_[state]) in_use[item.stack] = true;
  for (Stack stack = other.stacks_.size() - 1; stack > empty_stack; --stack) {
    if (!in_use[stack]) continue;
    for (const Item& item : other.stacks_[stack]) in_use[item.stack] = true;
  }

  std::vector<Stack> copies(in_use.size(), empty_stack);
  const auto copied = [&](Items items) {
    for (Item& item : items) item.stack = copies[item.stack];
    return items;
  };
  for (Stack stack = empty_stack + 1; stack < other.stacks_.size(); ++stack) {
    if (in_use[stack]) copies[stack] = stack_of(copied(other.stacks_[stack]));
  }
  return state_of(copied(other.states_[state]));
}

}  // namespace tegula::grammar

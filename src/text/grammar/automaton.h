#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "text/grammar/network.h"

namespace tegula::grammar {

/// A network as a deterministic automaton, whose states are made as they are reached. Callers of one rule at one place
/// in the text share a stack, so that a state stays small however ambiguous the grammar is.
class Automaton {
 public:
  using State = std::int32_t;
  static constexpr State rejected = 0;

  explicit Automaton(std::shared_ptr<const Network> network);

  State start();
  State next(State state, std::uint8_t byte) {
    const State known = transitions_[state][byte];
    return known == unknown ? add_transition(state, byte) : known;
  }
  State next(State state, std::string_view bytes);
  bool can_end(State state) const;
  bool can_go_on(State state) const;

  /// The state here that stands for one of `other`, which has the same network.
  State adopt(const Automaton& other, State state);
  /// Roughly the memory that it takes.
  std::size_t nbytes() const { return nbytes_; }
  /// Making states throws once it has taken too long since this call.
  void renew_allowance();

 private:
  static constexpr State unknown = -1;
  using Stack = std::int32_t;
  static constexpr Stack empty_stack = 0;

  /// A place in the network, and where its rule returns to.
  struct Item {
    NodeId node;
    Stack stack;
    friend auto operator<=>(const Item&, const Item&) = default;
  };
  using Items = std::vector<Item>;

  /// Numbers sets of items. The empty one is 0.
  class ItemSets {
   public:
    ItemSets() { number({}); }
    ItemSets(const ItemSets&) = delete;
    ItemSets& operator=(const ItemSets&) = delete;

    std::int32_t number(Items items);
    const Items& operator[](std::int32_t number) const { return *sets_[number]; }
    std::int32_t size() const { return static_cast<std::int32_t>(sets_.size()); }

   private:
    std::map<Items, std::int32_t> numbers_;
    std::vector<const Items*> sets_;
  };

  State add_transition(State state, std::uint8_t byte);
  /// Follows forks, calls and returns up to the next byte.
  State closure(Items pending);
  State state_of(Items items);
  Stack stack_of(Items returns);
  void spend(std::size_t work);

  std::shared_ptr<const Network> network_;
  ItemSets states_, stacks_;
  std::vector<std::array<State, 256>> transitions_;
  std::map<Items, State> closures_;  // Many transitions have the same, as the last bytes of all letters do.
  std::size_t nbytes_ = 0, work_ = 0;
};

}  // namespace tegula::grammar

#pragma once

namespace tegula {

/// The cores that this process may run on.
int core_count();

/// Changes in the child of each fork, which has none of its parent's threads.
int process_generation();

}  // namespace tegula

#pragma once

namespace tegula {

/// Changes in the child of each fork, which has none of its parent's threads.
int process_generation();

}  // namespace tegula

#pragma once

#include "tegula/profile.h"

namespace tegula::runtime {

/// The profile that this thread's launches go into, or null.
Profile* active_profile();

}  // namespace tegula::runtime

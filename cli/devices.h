// The command `devices`, and the choice of a device for the others.
#pragma once

#include <string>

#include "tegula/device.h"

namespace tegula::cli {

void list_devices();
/// Describes, tests and times each device, for a bug report. Throws at the end if a test has failed.
void check_devices();
/// For "auto", it says on stderr why each better back end was passed over.
Device open_device(const std::string& name);

}  // namespace tegula::cli

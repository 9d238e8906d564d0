#pragma once

#include "lab/lab.h"

namespace tailrace::shim {

/// Loads the lab from beside this library. Takes the loader's lock.
Explained<const lab::Lab*> load_lab();

}  // namespace tailrace::shim

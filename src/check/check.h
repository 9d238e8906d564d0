#pragma once

#include "base/options.h"
#include "interpose/verbs_table.h"

namespace tailrace::check {

/// Sits on the device itself, where a real CQ overrun can be told from an injected one.
Verbs watch_device(const Verbs& device);

/// The top layer, which follows the program's objects and requests.
Explained<Verbs> wrap(const Verbs& below, const Options& options);

}  // namespace tailrace::check

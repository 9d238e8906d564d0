#pragma once

#include "base/options.h"
#include "check/kinds.h"
#include "interpose/verbs_table.h"

namespace tailrace::check {

/// For the checks that see calls of other libraries than libibverbs. Takes the loader's lock.
void hook_libraries();

/// Sits on the device itself, where a real CQ overrun can be told from an injected one.
Verbs watch_device(const Verbs& device);

/// A mistake that the device has noticed: in how `qp` was connected, or else in the present verb.
void report_for_device(Kind kind, ibv_qp* qp, const std::string& sentence);

/// The top layer, which follows the program's objects and requests.
Explained<Verbs> wrap(const Verbs& below, const Options& options);

}  // namespace tailrace::check

#pragma once

#include "base/options.h"
#include "interpose/verbs_table.h"

namespace tailrace::lab {

/// Adds to the software NIC the files that programs look for before they trust a device: its node
/// in /dev/infiniband, and its directory in sysfs. `options` outlives the result.
Verbs with_device_files(const Verbs& nic, const Options& options);

}  // namespace tailrace::lab

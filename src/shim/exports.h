#pragma once

#include <string_view>

namespace tailrace::shim {

/// This library's stand-in for a function of libibverbs, or null. No version means the default.
void* find_export(std::string_view name, std::string_view version = {});

}  // namespace tailrace::shim

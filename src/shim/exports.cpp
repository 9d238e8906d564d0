// The libibverbs functions that the library exports. exports.map gives them their versions.

#include "shim/exports.h"

#include "shim/stack.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAILRACE_EXPORT(result, slot, symbol, version, parameters, arguments)    \
  extern "C" __attribute__((visibility("default"))) result symbol parameters {   \
    constexpr auto refuse = tailrace::fail_verb<&tailrace::Verbs::slot, result>; \
    try {                                                                        \
      const auto verb = tailrace::shim::stack(__builtin_return_address(0)).slot; \
      return verb != nullptr ? verb arguments : refuse(EOPNOTSUPP);              \
    } catch (const std::bad_alloc&) {                                            \
      return refuse(ENOMEM);                                                     \
    }                                                                            \
  }
// NOLINTEND(bugprone-macro-parentheses)

TAILRACE_VERBS(TAILRACE_EXPORT)

namespace tailrace::shim {

void* find_export(std::string_view name, std::string_view wanted_version) {
  struct Export {
    std::string_view name;
    std::string_view version;
    void* address;
  };
#define TAILRACE_ROW(result, slot, symbol, version, parameters, arguments) \
  {#symbol, "IBVERBS_" version, reinterpret_cast<void*>(symbol)},
  static const Export kExports[] = {TAILRACE_VERBS(TAILRACE_ROW)};
#undef TAILRACE_ROW
  for (const Export& row : kExports) {
    const bool any_version = wanted_version.empty() || row.version == "IBVERBS_";
    if (row.name == name && (any_version || row.version == wanted_version)) return row.address;
  }
  return nullptr;
}

}  // namespace tailrace::shim

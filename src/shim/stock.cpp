#include "shim/stock.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "shim/libraries.h"

namespace tailrace::shim {
namespace {

/// Another preloaded library may wrap the verb too. The handle is for a libibverbs that was loaded
/// privately, as Python's modules are.
void* resolve(void* handle, const char* symbol, std::string_view version) {
  for (void* scope : {RTLD_NEXT, handle}) {
    void* found =
        version.ends_with('_') ? dlsym(scope, symbol) : dlvsym(scope, symbol, version.data());
    if (found != nullptr) return found;
  }
  return nullptr;
}

}  // namespace

Explained<Stock> Stock::find(const void* caller) {
  Stock stock{pin_library("libibverbs")};
  if (stock.handle == nullptr) stock.handle = load_library_for(caller, "libibverbs.so.1");
  if (stock.handle == nullptr) {
    return tl::unexpected(fmt::format("cannot load libibverbs: {}", dlerror()));
  }
#define TAILRACE_RESOLVE(result, slot, symbol, version, parameters, arguments) \
  stock.verbs.slot =                                                           \
      reinterpret_cast<decltype(Verbs::slot)>(resolve(stock.handle, #symbol, "IBVERBS_" version));
  TAILRACE_VERBS(TAILRACE_RESOLVE)
#undef TAILRACE_RESOLVE
  stock.verbs.event_type_str = reinterpret_cast<decltype(Verbs::event_type_str)>(
      resolve(stock.handle, "ibv_event_type_str", "IBVERBS_1.1"));
  dlerror();  // A function that is missing is no error of the program's.
  return stock;
}

}  // namespace tailrace::shim

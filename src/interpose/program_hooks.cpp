#include "interpose/program_hooks.h"

#include <algorithm>
#include <set>

#include "base/result.h"
#include "interpose/shared.h"

namespace tailrace {
namespace {

struct Group {
  /// The count orders the visits for ThreadSanitizer, which cannot see the loader's lock.
  bool visit(const dl_phdr_info& object) {
    ++visits;
    const bool result = is_new(object);
    ++visits;
    return result;
  }

  bool is_new(const dl_phdr_info& object) {
    if (std::exchange(unloads, object.dlpi_subs) != object.dlpi_subs) hooked.clear();
    try {
      if (!hooked.insert(object.dlpi_phdr).second) return false;
    } catch (const std::bad_alloc&) {  // It is hooked again next time, which does no harm.
    }
    return std::ranges::none_of(
        spared, [&](std::string_view name) { return is_library(object.dlpi_name, name); });
  }

  std::vector<ImportHook> hooks;
  std::vector<std::string_view> spared;
  Group* next = nullptr;
  std::atomic<unsigned> visits = 0;
  // Under the loader's lock.
  std::set<const void*> hooked;
  unsigned long long unloads = 0;
};

constinit std::atomic<Group*> groups = nullptr;

}  // namespace

void hook_program(std::vector<ImportHook> hooks, std::vector<std::string_view> spared) {
  spared.emplace_back("libtailrace");
  auto* group = new Group{std::move(hooks), std::move(spared)};
  while (!groups.compare_exchange_weak(group->next, group)) continue;
  shared().before_lookup = refresh_program_hooks;
  refresh_program_hooks();
}

void refresh_program_hooks() {
  for (Group* group = groups; group != nullptr; group = group->next) {
    hook_imports([group](const dl_phdr_info& object) { return group->visit(object); },
                 group->hooks);
  }
}

}  // namespace tailrace

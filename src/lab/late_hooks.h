#pragma once

#include <atomic>
#include <initializer_list>
#include <utility>

namespace tailrace::lab {

/// Hooks the imports of a library that the program may load at any time, or never.
class LateHooks {
 public:
  using Hook = std::pair<const char*, void*>;

  explicit constexpr LateHooks(const char* name) : name_(name) {}

  /// Does nothing if the library is not loaded, or is already hooked.
  void install(std::initializer_list<Hook> hooks);

 private:
  const char* name_;
  std::atomic<bool> installed_ = false;
};

template <class Function>
LateHooks::Hook hook(const char* symbol, Function* replacement) {
  return {symbol, reinterpret_cast<void*>(replacement)};
}

}  // namespace tailrace::lab

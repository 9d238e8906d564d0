#pragma once

namespace tailrace::flush {

#ifdef TAILRACE_CHECK_INVARIANTS
inline constexpr bool kChecksInvariants = true;
#else
inline constexpr bool kChecksInvariants = false;
#endif

/// Does not return. A test build defines it: the model throws, and the library aborts.
void invariant_broken(const char* claim);

inline void invariant(bool holds, const char* claim) {
  if constexpr (kChecksInvariants) {
    if (!holds) invariant_broken(claim);
  }
}

}  // namespace tailrace::flush

#pragma once

#include <cstddef>

/// A copy of a few bytes that survives a fault and costs nothing to prepare: the fault handler
/// knows its instructions, and resumes at their failure exit. Other processors use the general way.
namespace tailrace::nic {

inline constexpr size_t kShortCopyBytes = 256;

#if defined(__x86_64__)
inline constexpr bool kHasShortCopy = true;
#else
inline constexpr bool kHasShortCopy = false;
#endif

/// The last byte lands last.
extern "C" __attribute__((visibility("hidden"))) bool tailrace_short_copy(void* to,
                                                                          const void* from,
                                                                          size_t bytes);

/// If the signal's context is inside the copy, makes it return false.
bool fail_short_copy(void* context);

}  // namespace tailrace::nic

#pragma once

#include <mutex>

#include "common/pointer_map.h"

namespace tailrace {

inline constinit std::mutex tap_states_mutex;

/// A tap's state for each object of one kind. It lasts until the object's destroy has succeeded,
/// since other threads may use the object while that waits for them. By then the address may be
/// another object's.
template <class Object, class State>
class TapStates {
 public:
  State* find(const Object* object) const { return states_.find(object); }

  /// For every new object, with a null `state` if it needs none.
  void adopt(const Object* object, State* state) {
    const std::lock_guard lock(tap_states_mutex);
    states_.erase(object);
    if (state != nullptr) states_.insert(object, state);
  }

  int destroy(Object* object, int (*verb)(Object*)) {
    State* state = find(object);
    const int error = verb(object);
    if (error != 0 || state == nullptr) return error;
    const std::lock_guard lock(tap_states_mutex);
    if (find(object) == state) states_.erase(object);
    delete state;
    return 0;
  }

 private:
  PointerMap<Object, State> states_;
};

}  // namespace tailrace

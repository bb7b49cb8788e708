#pragma once

#include <tuple>

#include "replay/resolve/events.h"

namespace opmem::replay {

/// Calls `listener.on(event)` if there is such a method.
template <class T, class Event>
void tell(T& listener, const Event& event) {
  if constexpr (requires { listener.on(event); }) listener.on(event);
}

/// Refers to any object that has a method `on` for each of the events that it cares about.
template <class... Events>
class ListenerOf {
 public:
  template <class T>
  explicit ListenerOf(T* listener) : listener_(listener), methods_(&call<T, Events>...) {}

  template <class Event>
  void on(const Event& event) const {
    std::get<Method<Event>>(methods_)(listener_, event);
  }

 private:
  template <class Event>
  using Method = void (*)(void*, const Event&);

  template <class T, class Event>
  static void call(void* listener, const Event& event) {
    tell(*static_cast<T*>(listener), event);
  }

  void* listener_;
  std::tuple<Method<Events>...> methods_;
};

using Listener = ListenerOf<WalkWent, BlockBorn, BlockDied, BytesTaken, NestedChanged, BlockFound,
                            UnseenFreed, BlockUsed, FactStated, ArgumentsGiven, records::Statement,
                            GraphLinked, ModuleEntered, ModuleLeft, BlockLabelled, CallBegan,
                            CallEnded, CallsMovedUp, CallClosed, SetupEnded, StepEnded,
                            ResidentSampled, FunctionCompiled, records::Private, SegmentChanged,
                            PoolsChanged, PoolsListed, SystemSampled, AllocationFailed>;

}  // namespace opmem::replay

// A new GCC refers to these two symbols on its own. With private copies, our libraries load with an older libstdc++.
#include <cxxabi.h>

#include <exception>

// Only a mark, which <iostream> leaves. libtorch has set up the streams by the time that we are loaded.
extern "C" void iostream_mark() __asm__("_ZSt21ios_base_library_initv");
extern "C" void iostream_mark() {}

// Called when an exception leaves a noexcept function.
extern "C" [[noreturn]] void terminate_on(void* exception) noexcept __asm__("__cxa_call_terminate");
extern "C" void terminate_on(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

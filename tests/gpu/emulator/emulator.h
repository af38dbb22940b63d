// Stand-ins for NVIDIA's libraries, written from their documentation, with two GPUs of host memory.
#include <cstdio>
#include <cstdlib>
#include <functional>

#define API extern "C" int
#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "emulator: not %s\n", #condition), abort()))

// Runs work on a stream, which must be of this thread's context, or adds it to the graph that is being captured.
int enqueue(void *stream, std::function<void()> work);

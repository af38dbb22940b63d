// Stand-ins for NVIDIA's libraries, written from their documentation, with two GPUs of host memory.
//
// Queued work runs as late as it may: when something waits for it. So a missing wait gives a wrong result.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#define API extern "C" int
#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "emulator: not %s\n", #condition), abort()))
// Holds the one lock to the end of the function, which fails with the number in the variable EMULATOR_<its name>.
#define ENTER                       \
  std::lock_guard lock(everything); \
  if (int status = setting(__func__, 0)) return status

using Work = std::function<void()>;
using Addresses = std::vector<const void *>;
struct Gpu;

struct Graph {
  std::vector<Work> nodes;
  // The serial number of the allocation that each of the nodes' addresses lay in, when they were captured.
  std::map<const void *, size_t> allocations;
};

struct Stream {
  Gpu *gpu;
  bool follows_stream_0;
  std::deque<Work> queue = {};
  size_t finished = 0;
  Graph *capture = nullptr;

  size_t end() const { return finished + queue.size(); }
  void run_to(size_t place);
};

// A GPU is its own context.
struct Gpu {
  char *arena = nullptr;
  // The size and the serial number of each allocation, by its start.
  std::map<char *, size_t> blocks, serials;
  size_t used = 0;
  Stream stream_0 = {this, false};
  std::vector<Stream *> streams;
  bool reaches_peer = false;
};

extern std::recursive_mutex everything;
Gpu &current();

// The number in the variable EMULATOR_<name>. It is read each time, so that a test can change it.
int setting(const std::string &name, int otherwise);
// Adds to what `emulated_count` reports.
void count(const std::string &name);
// Puts work on a stream of this thread's context, or in the graph that is being captured there, and counts it.
int enqueue(Stream *stream, const char *kind, const Addresses &touched, Work work);
// The serial number of the allocation of this thread's GPU that holds an address, or 0.
size_t allocation_at(const void *address);
// Has a stream's later work wait for another's work so far.
void follow(Stream &stream, Stream &other);
void finish(Gpu &gpu);

enum Type { F32, F64, F16, BF16 };
double get(const void *data, Type type, long at);
void put(void *data, Type type, long at, double value);
// The value of an `alpha` or a `beta`.
double factor(const void *value, Type type);

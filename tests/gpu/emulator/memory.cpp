// The driver's memory, and copies.
#include <sys/mman.h>

#include "emulator.h"

enum { OUT_OF_MEMORY = 2 };
static const size_t MEMORY = size_t(setting("MEGABYTES", 1024)) << 20;
// There are more addresses than bytes, so that gaps do not exhaust them.
static const size_t ADDRESSES = 8 * MEMORY, ALIGNMENT = 512;
static std::map<char *, size_t> pinned;

static bool holds(const std::map<char *, size_t> &blocks, char *start, size_t len) {
  const auto after = blocks.upper_bound(start);
  return after != blocks.begin() && start + len <= std::prev(after)->first + std::prev(after)->second;
}

size_t allocation_at(const void *address) {
  const Gpu &gpu = current();
  char *const place = (char *)address;
  return holds(gpu.blocks, place, 1) ? std::prev(gpu.serials.upper_bound(place))->second : 0;
}

// The lowest gap that is large enough. So freed addresses soon come back, as they do from the driver.
static char *first_fit(Gpu &gpu, size_t len) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (!gpu.arena) gpu.arena = (char *)mmap(nullptr, ADDRESSES, PROT_READ | PROT_WRITE, flags, -1, 0);
  REQUIRE(gpu.arena != MAP_FAILED);
  char *gap = gpu.arena;
  for (const auto &[start, size] : gpu.blocks) {
    if (gap + len <= start) break;
    gap = start + (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  }
  REQUIRE(gap + len <= gpu.arena + ADDRESSES);
  return gap;
}

// A null GPU is the host.
static int copy(const char *kind, char *to, Gpu *target, char *from, Gpu *source, size_t len, Stream *stream) {
  REQUIRE(!stream || !stream->capture || (target && source));
  return enqueue(stream, kind, {to, from}, [=] {
    REQUIRE(!target || holds(target->blocks, to, len));
    REQUIRE(!source || holds(source->blocks, from, len));
    REQUIRE(to + len <= from || from + len <= to);
    memcpy(to, from, len);
  });
}

API cuMemGetInfo_v2(size_t *free, size_t *total) {
  ENTER;
  return *free = MEMORY - current().used, *total = MEMORY, 0;
}

API cuMemAlloc_v2(char **out, size_t len) {
  ENTER;
  if (len > MEMORY - current().used) return OUT_OF_MEMORY;
  static size_t latest_serial;
  *out = first_fit(current(), len);
  current().serials[*out] = ++latest_serial;
  // All ones is NaN, so that reading what was never written shows.
  if (!setting("ONLY_COUNTS", 0)) memset(*out, 0xff, len);
  current().used += current().blocks[*out] = len;
  return 0;
}

API cuMemFree_v2(char *start) {
  ENTER;
  finish(current());
  current().used -= current().blocks.at(start);
  return current().blocks.erase(start), current().serials.erase(start), 0;
}

API cuMemHostAlloc(char **out, size_t len, unsigned) {
  ENTER;
  current();
  *out = (char *)aligned_alloc(ALIGNMENT, len);
  return pinned[*out] = len, 0;
}

API cuMemHostGetDevicePointer_v2(char **out, char *start, unsigned) {
  ENTER;
  current();
  REQUIRE(holds(pinned, start, 1));
  return *out = start, 0;
}

API cuMemFreeHost(char *start) {
  ENTER;
  return pinned.erase(start), free(start), 0;
}

API cuMemcpyHtoDAsync_v2(char *to, char *from, size_t len, Stream *stream) {
  ENTER;
  const int status = copy("uploads", to, &current(), from, nullptr, len, stream);
  // The driver may wait for the stream to copy ordinary memory.
  if (!holds(pinned, from, len)) finish(current());
  return status;
}

API cuMemcpyDtoHAsync_v2(char *to, char *from, size_t len, Stream *stream) {
  return copy("downloads", to, nullptr, from, &current(), len, stream);
}

API cuMemcpyDtoDAsync_v2(char *to, char *from, size_t len, Stream *stream) {
  return copy("launches", to, &current(), from, &current(), len, stream);
}

API cuMemcpyPeerAsync(char *to, Gpu *target, char *from, Gpu *source, size_t len, Stream *stream) {
  const bool is_direct = target->reaches_peer && source->reaches_peer;
  return copy(is_direct ? "peer copies" : "copies through the host", to, target, from, source, len, stream);
}

API cuMemsetD8Async(char *to, unsigned char byte, size_t len, Stream *stream) {
  return enqueue(stream, "launches", {to}, [=, gpu = &current()] {
    REQUIRE(holds(gpu->blocks, to, len));
    memset(to, byte, len);
  });
}

// The driver's contexts, streams, events and graphs.
#include "emulator.h"

enum { NOT_READY = 600, ILLEGAL_ADDRESS = 700, PEER_ACCESS_ALREADY_ENABLED = 704 };

std::recursive_mutex everything;
static Gpu gpus[2];
static thread_local std::vector<Gpu *> contexts;
static std::map<std::string, int> counts;
// Once set, it is every wait's answer, as after a kernel's fault.
static int sticky_error;

int setting(const std::string &name, int otherwise) {
  const char *text = getenv(("EMULATOR_" + name).c_str());
  return text ? atoi(text) : otherwise;
}

void count(const std::string &name) { counts[name]++; }

API emulated_count(const char *name) {
  ENTER;
  return counts[name];
}

API emulated_fault() { return sticky_error = ILLEGAL_ADDRESS; }

Gpu &current() {
  REQUIRE(!contexts.empty());
  return *contexts.back();
}

void Stream::run_to(size_t place) {
  while (finished < place) {
    queue.front()();
    queue.pop_front();
    finished++;
  }
}

void follow(Stream &stream, Stream &other) {
  if (!other.queue.empty()) stream.queue.push_back([&other, place = other.end()] { other.run_to(place); });
}

void finish(Gpu &gpu) {
  count("waits");
  gpu.stream_0.run_to(gpu.stream_0.end());
  for (Stream *stream : gpu.streams) stream->run_to(stream->end());
}

// The stream that a handle stands for, in order with stream 0 where it must be.
static Stream &prepare(Stream *handle) {
  Gpu &gpu = current();
  Stream &stream = handle ? *handle : gpu.stream_0;
  REQUIRE(stream.gpu == &gpu);
  if (stream.follows_stream_0) follow(stream, gpu.stream_0);
  for (Stream *other : gpu.streams) {
    if (!handle && other->follows_stream_0) follow(stream, *other);
  }
  return stream;
}

int enqueue(Stream *handle, const char *kind, const Addresses &touched, Work work) {
  std::lock_guard lock(everything);
  // Counting needs no results.
  if (setting("ONLY_COUNTS", 0)) work = [] {};
  Stream &stream = prepare(handle);
  const Work counted = [=] { count(kind), work(); };
  if (!stream.capture) return stream.queue.push_back(counted), 0;
  for (const void *address : touched) {
    if (const size_t serial = allocation_at(address)) stream.capture->allocations[address] = serial;
  }
  return stream.capture->nodes.push_back(counted), 0;
}

API cuInit(unsigned) { return setting(__func__, 0); }
API cuDriverGetVersion(int *out) { return *out = setting("DRIVER_VERSION", 12080), 0; }
API cuGetErrorName(int status, const char **out) {
  *out = status == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
  return !*out;
}
// The real NVRTC asks for this, to use the driver's cache.
API cuGetExportTable(const void **out, const void *) { return *out = nullptr, 1; }
API cuDeviceGetCount(int *out) { return *out = 2, 0; }
API cuDeviceGet(int *out, int id) { return *out = id, 0; }
// Only the two digits of the compute capability are asked for.
API cuDeviceGetAttribute(int *out, int which, int) {
  const int architecture = setting("ARCHITECTURE", 90);
  return *out = which == 75 ? architecture / 10 : architecture % 10, 0;
}
API cuDevicePrimaryCtxRetain(Gpu **out, int id) { return *out = &gpus[id], 0; }
API cuCtxPushCurrent_v2(Gpu *gpu) { return contexts.push_back(gpu), 0; }
API cuCtxPopCurrent_v2(Gpu **out) { return *out = &current(), contexts.pop_back(), 0; }
API cuDeviceCanAccessPeer(int *out, int id, int peer) { return *out = id != peer, 0; }

API cuCtxEnablePeerAccess(Gpu *peer, unsigned) {
  ENTER;
  REQUIRE(peer != &current());
  if (current().reaches_peer) return PEER_ACCESS_ALREADY_ENABLED;
  return current().reaches_peer = true, 0;
}

API cuStreamCreate(Stream **out, unsigned is_non_blocking) {
  ENTER;
  *out = new Stream{&current(), !is_non_blocking};
  return current().streams.push_back(*out), 0;
}

API cuStreamSynchronize(Stream *handle) {
  ENTER;
  Stream &stream = prepare(handle);
  REQUIRE(!stream.capture);
  count("waits");
  return stream.run_to(stream.end()), sticky_error;
}

struct Event {
  Gpu *gpu;
  Stream *stream = nullptr;
  size_t place = 0;
};

API cuEventCreate(Event **out, unsigned) { return *out = new Event{&current()}, 0; }
API cuEventDestroy_v2(Event *event) { return delete event, 0; }

API cuEventRecord(Event *event, Stream *handle) {
  ENTER;
  Stream &stream = prepare(handle);
  REQUIRE(event->gpu == stream.gpu && !stream.capture);
  return *event = {stream.gpu, &stream, stream.end()}, 0;
}

API cuEventQuery(Event *event) {
  ENTER;
  return event->stream->finished < event->place ? NOT_READY : 0;
}

API cuEventSynchronize(Event *event) {
  ENTER;
  if (cuEventQuery(event)) count("waits");
  return event->stream->run_to(event->place), sticky_error;
}

API cuStreamWaitEvent(Stream *handle, Event *event, unsigned) {
  ENTER;
  return prepare(handle).queue.push_back([event = *event] { event.stream->run_to(event.place); }), 0;
}

API cuStreamBeginCapture_v2(Stream *stream, int) {
  ENTER;
  // Another thread's use of stream 0 would end such a capture with an error.
  REQUIRE(!stream->capture && !stream->follows_stream_0);
  count("captures");
  return stream->capture = new Graph, 0;
}

API cuStreamEndCapture(Stream *stream, Graph **out) { return *out = stream->capture, stream->capture = nullptr, 0; }
API cuGraphInstantiateWithFlags(Graph **out, Graph *graph, unsigned long long) { return *out = new Graph(*graph), 0; }
API cuGraphDestroy(Graph *graph) { return delete graph, 0; }
API cuGraphExecDestroy(Graph *graph) { return delete graph, 0; }

API cuGraphLaunch(Graph *graph, Stream *handle) {
  ENTER;
  count("replays");
  // Memory that was freed stays lost to a graph, even if its address has been handed out again.
  for (const auto &[address, serial] : graph->allocations) {
    if (allocation_at(address) != serial) return ILLEGAL_ADDRESS;
  }
  Stream &stream = prepare(handle);
  return stream.queue.insert(stream.queue.end(), graph->nodes.begin(), graph->nodes.end()), 0;
}

// The driver and NVRTC. An image is its source, which g++ compiles when a kernel is asked for.
#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "emulator.h"

using Graph = std::vector<std::function<void()>>;
enum { OUT_OF_MEMORY = 2, NOT_FOUND = 500, MEMORY = 1 << 30, STACK = 1 << 16 };

// A GPU is its own context and its own stream.
struct Gpu {
  std::map<char *, size_t> blocks;
  size_t used;
  Graph *capture;
};
static Gpu gpus[2];
static std::recursive_mutex everything;
static thread_local std::vector<Gpu *> contexts;
static int graph_launches;

static Gpu &current() {
  REQUIRE(!contexts.empty());
  return *contexts.back();
}

static void check_inside(Gpu &gpu, char *start, size_t len) {
  auto after = gpu.blocks.upper_bound(start);
  REQUIRE(after != gpu.blocks.begin() && start + len <= std::prev(after)->first + std::prev(after)->second);
}

int enqueue(void *stream, std::function<void()> work) {
  std::lock_guard lock(everything);
  REQUIRE(stream == &current());
  current().capture ? current().capture->push_back(work) : work();
  return 0;
}

static int copy(char *to, const char *from, size_t len, Gpu *target, Gpu *source, void *stream) {
  REQUIRE(!current().capture || (target && source));
  return enqueue(stream, [=] {
    if (target) check_inside(*target, to, len);
    if (source) check_inside(*source, const_cast<char *>(from), len);
    REQUIRE(to + len <= from || from + len <= to);
    memcpy(to, from, len);
  });
}

API emulated_graph_launches() { return graph_launches; }
API cuInit(unsigned) { return 0; }
API cuDriverGetVersion(int *out) { return *out = 12080, 0; }
API cuDeviceGetCount(int *out) { return *out = 2, 0; }
API cuDeviceGet(int *out, int id) { return *out = id, 0; }
API cuDeviceGetAttribute(int *out, int which, int) { return *out = which == 75 ? 9 : 0, 0; }
API cuDevicePrimaryCtxRetain(Gpu **out, int id) { return *out = &gpus[id], 0; }
API cuCtxPushCurrent_v2(Gpu *gpu) { return contexts.push_back(gpu), 0; }
API cuCtxPopCurrent_v2(Gpu **out) { return *out = &current(), contexts.pop_back(), 0; }
API cuStreamCreate(Gpu **out, unsigned) { return *out = &current(), 0; }
API cuStreamSynchronize(Gpu *stream) { return REQUIRE(!stream->capture), 0; }
API cuEventCreate(Gpu **out, unsigned) { return *out = &current(), 0; }
API cuEventRecord(Gpu *event, Gpu *stream) { return REQUIRE(event == stream), 0; }
API cuStreamWaitEvent(Gpu *stream, Gpu *, unsigned) { return REQUIRE(stream == &current()), 0; }
API cuEventDestroy_v2(Gpu *) { return 0; }
API cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = MEMORY - current().used, *total = MEMORY, 0; }
API cuMemHostAlloc(void **out, size_t len, unsigned) { return current(), *out = aligned_alloc(512, len), 0; }
API cuMemFreeHost(void *start) { return free(start), 0; }

API cuMemAlloc_v2(char **out, size_t len) {
  std::lock_guard lock(everything);
  if (len > MEMORY - current().used) return OUT_OF_MEMORY;
  // All ones is NaN, so that reading what was never written shows.
  *out = (char *)memset(aligned_alloc(512, len), 0xff, len);
  current().used += current().blocks[*out] = len;
  return 0;
}

API cuMemFree_v2(char *start) {
  std::lock_guard lock(everything);
  current().used -= current().blocks.at(start);
  return current().blocks.erase(start), free(start), 0;
}

API cuMemcpyHtoDAsync_v2(char *to, char *from, size_t len, Gpu *stream) {
  return copy(to, from, len, stream, 0, stream);
}
API cuMemcpyDtoHAsync_v2(char *to, char *from, size_t len, Gpu *stream) {
  return copy(to, from, len, 0, stream, stream);
}
API cuMemcpyDtoDAsync_v2(char *to, char *from, size_t len, Gpu *gpu) { return copy(to, from, len, gpu, gpu, gpu); }
API cuMemcpyPeerAsync(char *to, Gpu *target, char *from, Gpu *source, size_t len, Gpu *stream) {
  return copy(to, from, len, target, source, stream);
}
API cuMemsetD8Async(char *to, unsigned char byte, size_t len, Gpu *stream) {
  return enqueue(stream, [=] { check_inside(*stream, to, len), memset(to, byte, len); });
}

API cuStreamBeginCapture_v2(Gpu *stream, int) { return REQUIRE(!stream->capture), stream->capture = new Graph, 0; }
API cuStreamEndCapture(Gpu *stream, Graph **out) { return *out = stream->capture, stream->capture = nullptr, 0; }
API cuGraphInstantiateWithFlags(Graph **out, Graph *graph, unsigned long long) { return *out = new Graph(*graph), 0; }
API cuGraphDestroy(Graph *graph) { return delete graph, 0; }
API cuGraphExecDestroy(Graph *graph) { return delete graph, 0; }
API cuGraphLaunch(Graph *graph, Gpu *stream) {
  return enqueue(stream, [=] {
    for (auto &work : *graph) work();
    graph_launches++;
  });
}

using Source = std::string;
API nvrtcVersion(int *major, int *minor) { return *major = *minor = 0, 0; }
API nvrtcGetNumSupportedArchs(int *out) { return *out = 1, 0; }
API nvrtcGetSupportedArchs(int *out) { return *out = 90, 0; }
API nvrtcCreateProgram(Source **out, char *text, char *, int, char **, char **) { return *out = new Source(text), 0; }
API nvrtcDestroyProgram(Source **program) { return delete *program, 0; }
API nvrtcAddNameExpression(Source *, char *) { return 0; }
API nvrtcGetLoweredName(Source *, char *name, char **out) { return *out = name, 0; }
API nvrtcCompileProgram(Source *program, int, char **) { return program->find("#error") == Source::npos ? 0 : 6; }
API nvrtcGetProgramLogSize(Source *program, size_t *out) { return *out = program->size() + 1, 0; }
API nvrtcGetProgramLog(Source *program, char *out) { return strcpy(out, program->c_str()), 0; }
API nvrtcGetCUBINSize(Source *program, size_t *out) { return nvrtcGetProgramLogSize(program, out); }
API nvrtcGetCUBIN(Source *program, char *out) { return nvrtcGetProgramLog(program, out); }
API cuModuleLoadData(Source **out, char *image) { return current(), *out = new Source(image), 0; }
API cuModuleUnload(Source *module) { return delete module, 0; }

struct Index { unsigned x, y, z; };
struct Function {
  void *library;
  bool has_barriers;
};

// It leaves each source in the directory, for the real NVRTC to try.
API cuModuleGetFunction(Function **out, Source *module, char *name) {
  const std::string directory = getenv("EMULATOR_KERNELS"), kernel = name;
  const auto stem = directory + "/" + std::to_string(std::hash<Source>()(*module + name));
  if (access((stem + ".so").c_str(), R_OK)) {
    std::ofstream(stem + ".cu") << *module;
    std::ofstream(stem + ".cpp") << "#include \"host.h\"\n" << *module << "\nextern \"C\" {\n"
        << "void enter(void **arguments) { invoke(" << kernel << ", arguments); }\n"
        << "int sizes(int *out) { return measure(" << kernel << ", out); }\n}\n";
    const auto command = "g++ -std=c++17 -w -shared -fPIC -pipe -nostartfiles -nodefaultlibs -fno-exceptions "
        "-fno-threadsafe-statics -fvisibility-inlines-hidden -fwrapv -I" HEADERS " " + stem + ".cpp -o " +
            stem + ".so -lgcc";
    if (system(command.c_str())) return unlink((stem + ".cu").c_str()), NOT_FOUND;
  }
  *out = new Function{dlopen((stem + ".so").c_str(), RTLD_NOW), module->find("__syncthreads") != Source::npos};
  return REQUIRE((*out)->library), 0;
}

// The threads of a block with barriers take turns, each as far as its next one.
static ucontext_t scheduler, *running;
static void (*enter)(void **);
static void **entered_with;

static void run_block(const Function &function, unsigned count, std::function<void(unsigned)> choose) {
  static std::vector<char> stacks(1024 * STACK);
  static ucontext_t threads[1024];
  static unsigned unfinished;
  for (unsigned thread = 0; thread < count && !function.has_barriers; thread++) choose(thread), enter(entered_with);
  for (unfinished = 0; unfinished < count && function.has_barriers; unfinished++) {
    ucontext_t &thread = threads[unfinished];
    getcontext(&thread);
    thread.uc_stack = {&stacks[unfinished * STACK], 0, STACK}, thread.uc_link = &scheduler;
    makecontext(&thread, [] { enter(entered_with), unfinished--; }, 0);
  }
  while (unfinished) {
    for (unsigned thread = 0; thread < count; thread++) {
      choose(thread);
      swapcontext(&scheduler, running = &threads[thread]);
    }
    REQUIRE(unfinished == 0 || unfinished == count);
  }
}

API cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k, unsigned,
                   Gpu *stream, void **arguments, void **) {
  if (x * y * z == 0 || y > 65535 || i * j * k == 0 || i * j * k > 1024) return 1;
  const auto symbol = [=](const char *name) { return dlsym(function->library, name); };
  int sizes[64];
  std::vector<std::vector<char>> values(((int (*)(int *))symbol("sizes"))(sizes));
  for (size_t at = 0; at < values.size(); at++) {
    values[at].assign((char *)arguments[at], (char *)arguments[at] + sizes[at]);
  }
  return enqueue(stream, [=]() mutable {
    std::vector<void *> pointers;
    for (auto &value : values) pointers.push_back(value.data());
    enter = (void (*)(void **))symbol("enter"), entered_with = pointers.data();
    *(void (**)())symbol("yield") = [] { swapcontext(running, &scheduler); };
    *(Index *)symbol("gridDim") = {x, y, z}, *(Index *)symbol("blockDim") = {i, j, k};
    Index *block = (Index *)symbol("blockIdx"), *thread = (Index *)symbol("threadIdx");
    for (unsigned at = 0; at < x * y * z; at++) {
      *block = {at % x, at / x % y, at / x / y};
      run_block(*function, i * j * k, [=](unsigned at) { *thread = {at % i, at / i % j, at / i / j}; });
    }
  });
}

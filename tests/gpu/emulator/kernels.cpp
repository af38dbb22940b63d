// NVRTC, modules and launches. An image is its source, which g++ compiles when a kernel is asked for.
#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>
#include <unistd.h>

#include "emulator.h"

enum { INVALID_VALUE = 1, COMPILATION_FAILED = 6, NOT_FOUND = 500, WARP = 32, MOST_THREADS = 1024, STACK = 1 << 16 };
using Source = std::string;

API nvrtcVersion(int *major, int *minor) { return *major = setting("NVRTC_VERSION", 12), *minor = 0, 0; }
API nvrtcGetNumSupportedArchs(int *out) { return *out = 1, 0; }
API nvrtcGetSupportedArchs(int *out) { return *out = setting("ARCHITECTURE", 90), 0; }
API nvrtcCreateProgram(Source **out, char *text, char *, int, char **, char **) { return *out = new Source(text), 0; }
API nvrtcDestroyProgram(Source **program) { return delete *program, 0; }
API nvrtcAddNameExpression(Source *, char *) { return 0; }
API nvrtcGetLoweredName(Source *, char *name, char **out) { return *out = name, 0; }
API nvrtcGetProgramLogSize(Source *program, size_t *out) { return *out = program->size() + 1, 0; }
API nvrtcGetProgramLog(Source *program, char *out) { return strcpy(out, program->c_str()), 0; }
API nvrtcGetCUBINSize(Source *program, size_t *out) { return nvrtcGetProgramLogSize(program, out); }
API nvrtcGetCUBIN(Source *program, char *out) { return nvrtcGetProgramLog(program, out); }
API cuModuleLoadData(Source **out, char *image) { return current(), *out = new Source(image), 0; }
API cuModuleUnload(Source *module) { return delete module, 0; }

// The options become a comment on the first line.
API nvrtcCompileProgram(Source *program, int option_count, char **options) {
  ENTER;
  count("compilations");
  std::string line = "//";
  for (int at = 0; at < option_count; at++) line += std::string(" ") + options[at];
  *program = line + "\n" + *program;
  return program->find("#error") == Source::npos ? 0 : COMPILATION_FAILED;
}

static void write_file(const std::string &path, const std::string &text) {
  FILE *file = fopen(path.c_str(), "w");
  REQUIRE(file && fputs(text.c_str(), file) >= 0 && fclose(file) == 0);
}

// Several processes may share the directory, so a library gets its name only when it is whole.
static bool compile(const Source &source, const std::string &kernel, const std::string &stem) {
  const std::string own = stem + "." + std::to_string(getpid());
  write_file(own + ".cpp", "#include \"host.h\"\n" + source + "\nextern \"C\" {\n" +
                               "void enter(void **arguments) { invoke(" + kernel + ", arguments); }\n" +
                               "int sizes(int *out) { return measure(" + kernel + ", out); }\n}\n");
  // Like NVRTC, it fuses a product and a sum unless it is told not to. A misaligned access is a fault, as on a GPU.
  const std::string fusing = source.find("--fmad=false") < source.find('\n') ? "" : "-O2 -march=native";
  const auto command = "g++ -std=c++17 -w -shared -fPIC -pipe -nostartfiles -nodefaultlibs -fno-exceptions "
                       "-fno-threadsafe-statics -fvisibility-inlines-hidden -fwrapv -fno-strict-aliasing "
                       "-fsanitize=alignment -fsanitize-undefined-trap-on-error "
                       "-I" HEADERS " " + fusing + " " + own + ".cpp -o " + own + ".so -lgcc";
  const bool is_compiled = system(command.c_str()) == 0;
  unlink((own + ".cpp").c_str());
  // The source is for the real NVRTC to try.
  if (is_compiled) write_file(stem + ".cu", source);
  return is_compiled && rename((own + ".so").c_str(), (stem + ".so").c_str()) == 0;
}

// A function is the library that holds it.
API cuModuleGetFunction(void **out, Source *module, char *name) {
  if (setting("ONLY_COUNTS", 0)) return *out = module, 0;
  const auto stem = getenv("EMULATOR_KERNELS") + ("/" + std::to_string(std::hash<Source>()(*module + name)));
  if (access((stem + ".so").c_str(), R_OK) && !compile(*module, name, stem)) return NOT_FOUND;
  *out = dlopen((stem + ".so").c_str(), RTLD_NOW);
  return REQUIRE(*out), 0;
}

// Each thread of a block is a fibre, which runs until it must wait for others. host.h has the same numbers.
enum Stop { AT_END, AT_WARP_BARRIER, AT_BLOCK_BARRIER };
struct Fibre {
  jmp_buf place;
  bool exists;
  Stop stop;
};
static Fibre fibres[MOST_THREADS], *running;
static jmp_buf scheduler;
static Work kernel_call;

static void yield(Stop stop) {
  running->stop = stop;
  if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

// A context only starts a fibre. Switching by one would take a system call each time.
static Stop resume(Fibre &fibre) {
  running = &fibre;
  if (_setjmp(scheduler)) return running->stop;
  if (running->exists) _longjmp(running->place, 1);
  running->exists = true;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = malloc(STACK);
  start.uc_stack.ss_size = STACK;
  makecontext(&start, [] { while (true) kernel_call(), yield(AT_END); }, 0);
  setcontext(&start);
  abort();
}

// Runs a warp as far as it can go by itself. All its threads must come to the same barriers.
static Stop run_warp(unsigned first, unsigned end, bool is_reversed, const std::function<void(unsigned)> &choose) {
  while (true) {
    for (unsigned step = first; step < end; step++) {
      const unsigned thread = is_reversed ? first + end - 1 - step : step;
      choose(thread);
      resume(fibres[thread]);
    }
    for (unsigned thread = first; thread < end; thread++) REQUIRE(fibres[thread].stop == fibres[first].stop);
    if (fibres[first].stop != AT_WARP_BARRIER) return fibres[first].stop;
  }
}

static void run_block(unsigned threads, bool is_reversed, const std::function<void(unsigned)> &choose) {
  const unsigned warps = (threads + WARP - 1) / WARP;
  for (unsigned ended = 0; ended < warps;) {
    for (unsigned step = 0; step < warps; step++) {
      const unsigned first = WARP * (is_reversed ? warps - 1 - step : step);
      ended += run_warp(first, std::min(first + WARP, threads), is_reversed, choose) == AT_END;
    }
    REQUIRE(ended == 0 || ended == warps);
  }
}

struct Index { unsigned x, y, z; };

API cuLaunchKernel(void *library, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k, unsigned,
                   Stream *stream, void **arguments, void **) {
  ENTER;
  if (x * y * z == 0 || y > 65535 || i * j * k == 0 || i * j * k > MOST_THREADS) return INVALID_VALUE;
  if (setting("ONLY_COUNTS", 0)) return enqueue(stream, "launches", {}, {});
  const auto symbol = [=](const char *name) { return dlsym(library, name); };
  int sizes[64];
  std::vector<std::vector<char>> values(((int (*)(int *))symbol("sizes"))(sizes));
  // Any word of an argument may be an address.
  Addresses touched;
  for (size_t at = 0; at < values.size(); at++) {
    values[at].assign((char *)arguments[at], (char *)arguments[at] + sizes[at]);
    const auto words = (void **)values[at].data();
    touched.insert(touched.end(), words, words + sizes[at] / sizeof(void *));
  }
  // No result may depend on the order of threads, so a test can turn it round.
  const bool is_reversed = setting("REVERSED", 0);
  return enqueue(stream, "launches", touched, [=]() mutable {
    std::vector<void *> pointers;
    for (auto &value : values) pointers.push_back(value.data());
    kernel_call = [&, enter = (void (*)(void **))symbol("enter")] { enter(pointers.data()); };
    *(void (**)(Stop))symbol("yield") = yield;
    *(Index *)symbol("gridDim") = {x, y, z};
    *(Index *)symbol("blockDim") = {i, j, k};
    Index *block = (Index *)symbol("blockIdx"), *thread = (Index *)symbol("threadIdx");
    for (unsigned step = 0; step < x * y * z; step++) {
      const unsigned at = is_reversed ? x * y * z - 1 - step : step;
      *block = {at % x, at / x % y, at / x / y};
      run_block(i * j * k, is_reversed, [=](unsigned at) { *thread = {at % i, at / i % j, at / i / j}; });
    }
  });
}

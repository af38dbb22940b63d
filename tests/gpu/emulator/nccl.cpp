// NCCL's sum, for f32.
#include "emulator.h"

enum { INVALID_ARGUMENT = 4, NCCL_F32 = 7, NCCL_SUM = 0 };

struct Rank { int place, count, device; };
struct Contribution {
  const float *term;
  float *total;
  Rank rank;
  Stream *stream;
};
static thread_local std::vector<Contribution> group;
static thread_local bool is_in_group;
static thread_local size_t group_len;
static thread_local int group_root;

API cuDevicePrimaryCtxRetain(Gpu **, int);
API cuCtxPushCurrent_v2(Gpu *);
API cuCtxPopCurrent_v2(Gpu **);

API ncclGetVersion(int *out) { return *out = setting("NCCL_VERSION", 22703), 0; }
API ncclGroupStart() { return is_in_group = true, 0; }

API ncclCommInitAll(Rank **out, int count, const int *devices) {
  for (int place = 0; place < count; place++) out[place] = new Rank{place, count, devices[place]};
  return 0;
}

API ncclReduce(const float *term, float *total, size_t len, int type, int how, int root, Rank *rank, Stream *stream) {
  // Outside a group, one thread would wait for ever for the other ranks.
  REQUIRE(is_in_group);
  Gpu *gpu;
  cuDevicePrimaryCtxRetain(&gpu, rank->device);
  if (type != NCCL_F32 || how != NCCL_SUM || stream->gpu != gpu) return INVALID_ARGUMENT;
  group_len = len;
  group_root = root;
  return group.push_back({term, total, *rank, stream}), 0;
}

API ncclGroupEnd() {
  ENTER;
  std::vector<Contribution> all;
  all.swap(group);
  is_in_group = false;
  if (all.empty()) return 0;
  REQUIRE(int(all.size()) == all[0].rank.count && all[group_root].rank.place == group_root);
  const Contribution root = all[group_root];
  for (const auto &other : all) {
    if (other.stream != root.stream) follow(*root.stream, *other.stream);
  }
  Gpu *gpu = root.stream->gpu;
  cuCtxPushCurrent_v2(gpu);
  enqueue(root.stream, "NCCL sums", {}, [=, len = group_len] {
    for (size_t at = 0; at < len; at++) {
      float sum = 0;
      for (const auto &each : all) sum += each.term[at];
      root.total[at] = sum;
    }
  });
  for (const auto &other : all) {
    if (other.stream != root.stream) follow(*other.stream, *root.stream);
  }
  return cuCtxPopCurrent_v2(&gpu);
}

#include "suite.h"

#ifdef MXNET_LEGACY_ABI
#define configure(count, keys, values) MXSetProcessProfilerConfig(count, keys, values, NULL)
#define finish_trace() MXDumpProfile()
#else
#define configure MXSetProfilerConfig
#define finish_trace() MXDumpProfile(1)
#endif

static const char *start_profiler(void) {
  const char *path = temporary_file();
  OK(configure(3, TEXTS("filename", "aggregate_stats", "continuous_dump"), TEXTS(path, "1", "0")));
  OK(MXSetProfilerState(1));
  return path;
}

static const char *read_trace(const char *path) {
  static char trace[1 << 16];
  FILE *file = fopen(path, "rb");
  CHECK(file && fread(trace, 1, sizeof trace - 1, file) > 0 && fclose(file) == 0);
  return trace;
}

static void time_once(ProfileHandle span) {
  OK(MXProfileDurationStart(span));
  OK(MXProfileDurationStop(span));
  OK(MXProfileDestroyHandle(span));
}

CASE(a_trace_holds_operators_and_a_programs_own_records) {
  const char *path = start_profiler();
  ProfileHandle domain, span, counter;
  OK(MXProfileCreateDomain("my_domain", &domain));
  OK(MXProfileCreateTask(domain, "my_task", &span));
  time_once(span);
  OK(MXProfileCreateFrame(domain, "my_frame", &span));
  time_once(span);
  OK(MXProfileCreateEvent("my_event", &span));
  time_once(span);
  OK(MXProfileCreateCounter(domain, "my_counter", &counter));
  OK(MXProfileSetCounter(counter, 40));
  OK(MXProfileAdjustCounter(counter, 2));
  OK(MXProfileSetMarker(domain, "my_marker", "process"));
  HOLDS(call("sqrt", HANDLES(array(SHAPE(1), FLOATS(4))), NULL), 2);
  OK(MXNDArrayWaitAll());
  OK(MXProfilePause(1));
  OK(MXProfileSetMarker(domain, "unseen", "process"));
  OK(MXSetProfilerState(0));
  OK(finish_trace());
  const char *trace = read_trace(path);
  const char **expected = TEXTS("traceEvents", "my_task", "my_frame", "my_event", "my_marker", "\"sqrt\"");
  for (; *expected; expected++) CHECK(strstr(trace, *expected));
  CHECK(strstr(trace, "\"my_counter\": 42") && !strstr(trace, "unseen"));
}

#ifdef MXNET_LEGACY_ABI
CASE(the_profiler_takes_a_mode_and_a_file) {
  const char *path = temporary_file();
  OK(MXSetProfilerConfig(1, path));
  OK(MXSetProfilerState(1));
  HOLDS(call("sqrt", HANDLES(array(SHAPE(1), FLOATS(4))), NULL), 2);
  OK(MXDumpProfile());
  CHECK(strstr(read_trace(path), "\"sqrt\""));
}
#endif

CASE(statistics_are_printed_and_reset) {
  ProfileHandle span;
  const char *text;
  start_profiler();
  OK(MXProfileCreateEvent("my_event", &span));
  time_once(span);
  OK(MXAggregateProfileStatsPrint(&text, 0));
  CHECK(strstr(text, "Total Count") && strstr(text, "my_event"));
  OK(MXAggregateProfileStatsPrintEx(&text, 1, 1, 4, 1));
  CHECK(strstr(text, "\"my_event\": {") && strstr(text, "\"Count\": 1,"));
  OK(MXAggregateProfileStatsPrint(&text, 0));
  CHECK(!strstr(text, "my_event"));
  OK(MXSetProfilerState(0));
}

CASE(the_profiler_refuses_what_makes_no_sense) {
  FAILS(finish_trace(), "been run");
  FAILS(configure(1, TEXTS("colour"), TEXTS("red")), "colour");
  FAILS(configure(1, TEXTS("dump_period"), TEXTS("0")), "dump_period");
}

BETTER(profiler_mistakes_are_named) {
  ProfileHandle domain, task;
  const char *text;
  OK(MXAggregateProfileStatsPrint(&text, 1));
  SAME_TEXT(text, "");
  FAILS(MXAggregateProfileStatsPrintEx(&text, 0, 0, -1, 0), "sort_by");
  OK(MXProfileCreateDomain("domain", &domain));
  OK(MXProfileCreateTask(domain, "task", &task));
  FAILS(MXProfileDurationStop(task), "never started");
  FAILS(MXProfileDurationStart(domain), "not a task");
  FAILS(MXProfileSetCounter(task, 1), "not a counter");
  FAILS(MXProfileSetMarker(domain, "marker", "galaxy"), "galaxy");
  OK(MXProfileDestroyHandle(task));
  FAILS(MXProfileDurationStart(task), "freed");
}

BETTER(there_are_no_servers_to_profile) {
  FAILS(MXSetProcessProfilerConfig(1, TEXTS("profile_process"), TEXTS("server"), NULL), "no servers");
  FAILS(MXSetProcessProfilerState(1, 1, NULL), "no servers");
  FAILS(MXProcessProfilePause(1, 1, NULL), "no servers");
  FAILS(MXDumpProcessProfile(1, 1, NULL), "no servers");
}

/* conformance [--original] [CASE ...]: runs each case in a process of its own, so that a crash fails only that. */
#include "suite.h"

enum { MOST_CASES = 512 };

static struct {
  const char *name;
  void (*run)(void);
  enum Kind kind;
} cases[MOST_CASES];
static int case_count;
static bool is_original;

void add_case(const char *name, void (*run)(void), enum Kind kind) {
  CHECK(case_count < MOST_CASES);
  cases[case_count].name = name;
  cases[case_count].run = run;
  cases[case_count++].kind = kind;
}

void fail(const char *claim, const char *file, int line) {
  fprintf(stderr, "%s:%d: %s\n  last error: %.300s\n", file, line, claim, MXGetLastError());
  fflush(stderr);
  _Exit(1);
}

void run_here(const char *name) {
  int i = 0;
  while (i < case_count && strcmp(name, cases[i].name) != 0) i++;
  CHECK(i < case_count);
  limit_lifetime();
  cases[i].run();
  remove_temporary_file();
  if (cases[i].kind == STARTED_BY_A_CASE) _Exit(0);
  /* The original often aborts if it is shut down soon after its threads start. */
  if (is_original) _Exit(MXNDArrayWaitAll());
  OK(MXNotifyShutdown());
  exit(0);
}

int main(int argc, char **argv) {
  if (argc == 3 && strcmp(argv[1], "--here") == 0) run_here(argv[2]);
  is_original = argc > 1 && strcmp(argv[1], "--original") == 0;
  int first_name = 1 + is_original, passed = 0, failed = 0;
  for (int i = 0; i < case_count; i++) {
    bool is_chosen = argc == first_name;
    for (int name = first_name; name < argc; name++) is_chosen |= strcmp(argv[name], cases[i].name) == 0;
    bool applies = cases[i].kind == FOR_BOTH || (cases[i].kind == FOR_OURS && !is_original);
    if (!is_chosen || !applies) continue;
    if (succeeds(start_process(cases[i].name))) {
      passed++;
    } else {
      failed++;
      printf("FAIL %s\n", cases[i].name);
    }
  }
  printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}

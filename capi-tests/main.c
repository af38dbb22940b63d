/* conformance [--original] [CASE ...]: runs each case in a process of its own, so that a crash fails only that. */
#include <sys/wait.h>
#include <unistd.h>

#include "suite.h"

enum { MOST_CASES = 512, SECONDS = 120 };

static struct {
  const char *name;
  void (*run)(void);
  bool is_ours_only;
} cases[MOST_CASES];
static int case_count;

void add_case(const char *name, void (*run)(void), bool is_ours_only) {
  CHECK(case_count < MOST_CASES);
  cases[case_count].name = name;
  cases[case_count].run = run;
  cases[case_count++].is_ours_only = is_ours_only;
}

void check(bool holds, const char *claim, const char *file, int line) {
  if (!holds) {
    fprintf(stderr, "%s:%d: %s\n  last error: %.300s\n", file, line, claim, MXGetLastError());
    _exit(1);
  }
}

static bool passes(void (*run)(void), bool is_original) {
  int status;
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
    alarm(SECONDS);
    run();
    remove_temporary_file();
    /* The original often aborts if it is shut down soon after its threads start. */
    if (is_original) _exit(MXNDArrayWaitAll());
    OK(MXNotifyShutdown());
    exit(0);
  }
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int main(int argc, char **argv) {
  bool is_original = argc > 1 && strcmp(argv[1], "--original") == 0;
  int first_name = 1 + is_original, passed = 0, failed = 0;
  for (int i = 0; i < case_count; i++) {
    bool is_chosen = argc == first_name;
    for (int name = first_name; name < argc; name++) is_chosen |= strcmp(argv[name], cases[i].name) == 0;
    if (!is_chosen || (is_original && cases[i].is_ours_only)) continue;
    if (passes(cases[i].run, is_original)) {
      passed++;
    } else {
      failed++;
      printf("FAIL %s\n", cases[i].name);
    }
  }
  printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}

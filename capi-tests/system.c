/* What the suite needs of Unix or of Windows: processes, a temporary file and a free port. */
#ifdef _WIN32
#include <winsock2.h>
#include <windows.h>
#else
#include <arpa/inet.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "suite.h"

/* A process that takes longer has hung. */
enum { SECONDS = 120 };

static char temporary_path[MOST_PATH_BYTES];

void remove_temporary_file(void) { remove(temporary_path); }

#ifdef _WIN32

static DWORD WINAPI end_after_a_while(void *unused) {
  (void)unused;
  Sleep(SECONDS * 1000);
  return TerminateProcess(GetCurrentProcess(), 1);
}

void limit_lifetime(void) {
  /* A crash would otherwise wait for someone to close its dialog. */
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  CHECK(CreateThread(NULL, 0, end_after_a_while, NULL, 0, NULL) != NULL);
}

/* There is no fork, so the suite runs itself again. */
Process start_process(const char *name) {
  wchar_t program[MAX_PATH], command[MAX_PATH];
  STARTUPINFOW settings = {.cb = sizeof settings};
  PROCESS_INFORMATION child;
  CHECK(GetModuleFileNameW(NULL, program, MAX_PATH) < MAX_PATH);
  swprintf(command, MAX_PATH, L"conformance --here %hs", name);
  CHECK(CreateProcessW(program, command, NULL, NULL, TRUE, 0, NULL, NULL, &settings, &child));
  CloseHandle(child.hThread);
  return (Process)child.hProcess;
}

bool succeeds(Process process) {
  HANDLE child = (HANDLE)process;
  DWORD status = 1;
  WaitForSingleObject(child, INFINITE);
  GetExitCodeProcess(child, &status);
  CloseHandle(child);
  return status == 0;
}

/* The name is in the system's code page, which both fopen and the library take. */
const char *temporary_file(void) {
  char folder[MAX_PATH];
  CHECK(GetTempPathA(MAX_PATH, folder) && GetTempFileNameA(folder, "mx", 0, temporary_path));
  return temporary_path;
}

#else

void limit_lifetime(void) { alarm(SECONDS); }

Process start_process(const char *name) {
  fflush(stdout);
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    /* The parent's file is the parent's to remove. */
    temporary_path[0] = '\0';
    run_here(name);
  }
  return child;
}

bool succeeds(Process process) {
  int status;
  return waitpid(process, &status, 0) == process && status == 0;
}

const char *temporary_file(void) {
  strcpy(temporary_path, "/tmp/conformance-XXXXXX");
  OK(close(mkstemp(temporary_path)));
  return temporary_path;
}

#endif

int free_port(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
#ifdef _WIN32
  int len = sizeof address;
  OK(WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}));
  SOCKET probe = socket(AF_INET, SOCK_STREAM, 0);
#define close closesocket
#else
  socklen_t len = sizeof address;
  int probe = socket(AF_INET, SOCK_STREAM, 0);
#endif
  OK(bind(probe, (struct sockaddr *)&address, len) || getsockname(probe, (struct sockaddr *)&address, &len));
  OK(close(probe));
  return ntohs(address.sin_port);
}

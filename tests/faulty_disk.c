/* Preloaded, it makes a file system with faults.
 *
 * LACKING  words for the calls that fail: rename, link, chmod, sync, lock, and seek (in the file TARGET)
 * FAULT    what a write to the file that was TARGET at the start meets: "full" as it grows, or else "kill" or "error"
 *          once some of its old bytes are overwritten
 * ROOM     the bytes that the files beside TARGET may hold in all
 * KILL     "draft" for a kill once another file has some bytes, or "rewrite" once the emptied TARGET has */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct stat target;

__attribute__((constructor)) static void find_target(void) { stat(getenv("TARGET"), &target); }

static int has(const char *variable, const char *word) { return getenv(variable) && strstr(getenv(variable), word); }

static int is_target(int file) {
  struct stat status;
  return fstat(file, &status) == 0 && status.st_dev == target.st_dev && status.st_ino == target.st_ino;
}

#define FAIL(code) return errno = code, -1
#define MAY_LACK(word, code, name, parameters, arguments) \
  int name parameters {                                   \
    int(*real) parameters = dlsym(RTLD_NEXT, #name);      \
    if (has("LACKING", word)) FAIL(code);                 \
    return real arguments;                                \
  }

MAY_LACK("rename", ENOSYS, rename, (const char *from, const char *to), (from, to))
MAY_LACK("link", EPERM, linkat, (int a, const char *from, int b, const char *to, int flags), (a, from, b, to, flags))
MAY_LACK("chmod", EPERM, fchmod, (int file, mode_t mode), (file, mode))
MAY_LACK("sync", EINVAL, fsync, (int file), (file))
MAY_LACK("lock", ENOLCK, flock, (int file, int operation), (file, operation))

off64_t lseek64(int file, off64_t offset, int whence) {
  off64_t (*real)(int, off64_t, int) = dlsym(RTLD_NEXT, "lseek64");
  if (has("LACKING", "seek") && is_target(file)) FAIL(ESPIPE);
  return real(file, offset, whence);
}

/* This sends all bytes through write. */
ssize_t copy_file_range(int from, off64_t *from_at, int to, off64_t *to_at, size_t len, unsigned flags) {
  (void)from, (void)from_at, (void)to, (void)to_at, (void)len, (void)flags;
  FAIL(ENOSYS);
}

ssize_t sendfile64(int to, int from, off64_t *at, size_t len) {
  (void)to, (void)from, (void)at, (void)len;
  FAIL(ENOSYS);
}

/* A file with several names counts once. */
static off_t bytes_in_use(void) {
  char *path = strdup(getenv("TARGET"));
  DIR *folder = opendir(dirname(path));
  struct stat status;
  off_t total = 0;
  for (struct dirent *entry; (entry = readdir(folder));)
    if (fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode))
      total += status.st_size / (off_t)status.st_nlink;
  closedir(folder);
  free(path);
  return total;
}

ssize_t write(int file, const void *bytes, size_t len) {
  ssize_t (*real)(int, const void *, size_t) = dlsym(RTLD_NEXT, "write");
  struct stat status;
  if (fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
    off_t growth = lseek(file, 0, SEEK_CUR) + (off_t)len - status.st_size;
    if (getenv("ROOM") && growth > 0 && bytes_in_use() + growth > atol(getenv("ROOM"))) FAIL(ENOSPC);
    int is_rewrite = is_target(file) && status.st_size == 0;
    if (len > 1000 && has("KILL", is_rewrite ? "rewrite" : "draft")) real(file, bytes, len / 2), raise(SIGKILL);
  }
  if (is_target(file)) {
    off_t position = lseek(file, 0, SEEK_CUR);
    int is_overwriting = 0 < position && position < target.st_size;
    if (has("FAULT", "full") && position + (off_t)len > target.st_size) FAIL(ENOSPC);
    if (has("FAULT", "kill") && is_overwriting) raise(SIGKILL);
    if (has("FAULT", "error") && is_overwriting) FAIL(EIO);
  }
  return real(file, bytes, len);
}

// Operating system services beyond POSIX. Only Linux provides all of them.
#pragma once

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "a 32-bit LAPACK must find its integers at the start of 64-bit ones"
#endif

#ifdef __linux__
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

// Returns the number of processors in the affinity mask, limited by the cgroup's CPU quota.
static inline int count_usable_processors(void) {
  cpu_set_t set;
  long quota, period;
  long count =
      sched_getaffinity(0, sizeof(set), &set) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&set);
  FILE* const limit = fopen("/sys/fs/cgroup/cpu.max", "re");
  if (!limit) return count;
  if (fscanf(limit, "%ld %ld", &quota, &period) == 2 && quota < count * period)
    count = (quota + period - 1) / period;
  fclose(limit);
  return count;
}

// Returns the `dlopen` flag that binds a library to its own symbols first. A sanitizer's runtime
// aborts on it.
static inline int get_deep_bind_flag(void) {
  return dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") ? 0 : RTLD_DEEPBIND;
}

// Loads the library that holds `symbol` a second time, from memory, if its file has `substring` in
// its name. Returns NULL otherwise, or where a system or a policy does not allow it.
static inline void* load_library_copy(void* symbol, const char* substring) {
  Dl_info info;
  char path[4096];
  if (!dladdr(symbol, &info) || !realpath(info.dli_fname, path) ||
      !strstr(strrchr(path, '/'), substring))
    return NULL;
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  // This descriptor stays open, so that no other library gets its path.
  const int memory = memfd_create("jaxshim", MFD_CLOEXEC);
  ssize_t copied;
  while ((copied = sendfile(memory, file, NULL, 1 << 30)) > 0) continue;
  close(file);
  snprintf(path, sizeof(path), "/proc/self/fd/%d", memory);
  // The copy must not use the globals of an original that is in the global scope.
  return copied == 0 ? dlopen(path, RTLD_NOW | get_deep_bind_flag()) : NULL;
}
#else
static inline int count_usable_processors(void) { return sysconf(_SC_NPROCESSORS_ONLN); }
static inline int get_deep_bind_flag(void) { return 0; }
static inline void* load_library_copy(void* symbol, const char* substring) { return NULL; }
#endif

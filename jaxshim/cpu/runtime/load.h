// Processor and thread statistics from the operating system. Available on Linux only.
#pragma once

#include <time.h>

#ifdef __linux__
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static cpu_set_t initial_affinity;

static inline void record_affinity(void) {
  sched_getaffinity(0, sizeof(initial_affinity), &initial_affinity);
}

// Returns the seconds that the processors in `initial_affinity` have been idle, or -1 if `path`,
// which has the format of /proc/stat, does not report them.
static inline double read_idle_seconds(const char* path) {
  FILE* const file = fopen(path, "re");
  if (!file) return -1;
  // Each line is rounded to a clock tick, so the total is more accurate than the sum of the lines.
  const int uses_total = CPU_COUNT(&initial_affinity) == sysconf(_SC_NPROCESSORS_ONLN);
  char label[16];
  unsigned long long idle, waiting, ticks = 0;
  while (fscanf(file, "%15s %*u %*u %*u %llu %llu%*[^\n]", label, &idle, &waiting) == 3 &&
         strncmp(label, "cpu", 3) == 0) {
    const int is_total = label[3] == '\0';
    if (uses_total ? is_total : !is_total && CPU_ISSET(atoi(label + 3), &initial_affinity))
      ticks += idle + waiting;
  }
  fclose(file);
  return ticks > 0 ? (double)ticks / sysconf(_SC_CLK_TCK) : -1;  // gVisor reports only zeros
}

// Threads inherit their creator's name. `previous` has 16 bytes, or is NULL.
static inline void set_thread_name(const char* name, char* previous) {
  if (previous) prctl(PR_GET_NAME, previous);
  prctl(PR_SET_NAME, name);
}

// Stores the CPU clocks of up to `capacity` threads called `name`, and returns their number.
// It also gives them `initial_affinity`, since their creator may have been pinned to one processor.
static inline int adopt_threads(const char* name, clockid_t* clocks, int capacity) {
  DIR* const tasks = opendir("/proc/self/task");
  if (!tasks) return 0;
  int count = 0;
  for (struct dirent* task; count < capacity && (task = readdir(tasks));) {
    const int id = atoi(task->d_name);
    char path[64], actual[16];
    snprintf(path, sizeof(path), "/proc/self/task/%d/comm", id);
    FILE* const file = fopen(path, "re");
    if (!file) continue;
    if (fscanf(file, "%15s", actual) == 1 && strcmp(actual, name) == 0) {
      clocks[count++] = ~(unsigned)id << 3 | 6;  // as pthread_getcpuclockid encodes a thread's ID
      sched_setaffinity(id, sizeof(initial_affinity), &initial_affinity);
    }
    fclose(file);
  }
  closedir(tasks);
  return count;
}

static inline clockid_t get_thread_clock(void) {
  clockid_t clock;
  pthread_getcpuclockid(pthread_self(), &clock);
  return clock;
}
#else
static inline void record_affinity(void) {}
static inline double read_idle_seconds(const char* path) { return -1; }
static inline void set_thread_name(const char* name, char* previous) {}
static inline int adopt_threads(const char* name, clockid_t* clocks, int capacity) { return 0; }
static inline clockid_t get_thread_clock(void) { return CLOCK_THREAD_CPUTIME_ID; }
#endif

/* What the benchmarks of the system-call suite share. */
#ifndef SUITE_H
#define SUITE_H

#define _GNU_SOURCE
#include <stdint.h>
#include <sys/types.h>

/* Does its operation `count` times and returns the nanoseconds that took, without its own set-up. */
typedef int64_t benchmark(long count, long size);

struct metric {
	const char *name;
	benchmark *run;
	long size;
};

/* Each list ends with an empty name. */
extern const struct metric entry_metrics[], file_metrics[], memory_metrics[], task_metrics[], ipc_metrics[];

enum { PAGE = 4096, LARGEST = 1 << 20 };
extern char buffer[LARGEST];

int64_t now(void);
_Noreturn void fail(const char *what, const char *file, int line);
/* Waits for a child that has to end well. */
void reap(pid_t child);

/* A call that fails is usually quicker than one that works, so every result is checked. */
#define CHECK(condition) (__builtin_expect(!(condition), 0) ? fail(#condition, __FILE__, __LINE__) : (void)0)

/* The nanoseconds that `count` turns of the statements take. */
#define TIME(count, ...)                                            \
	({                                                          \
		int64_t start_ = now();                             \
		for (long turn = 0; turn < (count); turn++) {       \
			__VA_ARGS__;                                \
		}                                                   \
		now() - start_;                                     \
	})

#endif

/* The system-call suite: syscall SAMPLES MILLISECONDS [METRIC...]
 *
 * A sample is the mean over a batch that takes about MILLISECONDS. So rare costs are counted, the clock's
 * own cost is not, and the suite takes about as long on an emulator as on a fast machine.
 */
#include "suite.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_SAMPLES = 10000 };

char buffer[LARGEST] __attribute__((aligned(PAGE)));
static const char *current = "syscall";
static const struct metric *const lists[] = {entry_metrics, file_metrics, memory_metrics, task_metrics,
					     ipc_metrics, NULL};

int64_t now(void)
{
	struct timespec time;
	CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
	return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

void fail(const char *what, const char *file, int line)
{
	fprintf(stderr, "%s: %s:%d: %s does not hold (%s)\n", current, file, line, what, strerror(errno));
	_exit(1);
}

void reap(pid_t child)
{
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* The count whose batch takes `target` nanoseconds. Finding it is also the warm-up. */
static long calibrate(const struct metric *metric, int64_t target)
{
	int64_t fixed = INT64_MAX;
	for (int i = 0; i < 2; i++) {
		int64_t start = now();
		metric->run(1, metric->size);
		int64_t took = now() - start;
		fixed = took < fixed ? took : fixed;
	}
	if (fixed > target * 4)
		return 1;
	for (long count = 2;; count *= 2) {
		/* The quicker of two, so that one interruption does not end the search early. */
		int64_t took = INT64_MAX;
		for (int i = 0; i < 2 && took >= fixed + target / 2; i++) {
			int64_t start = now();
			metric->run(count, metric->size);
			took = now() - start;
		}
		if (took >= fixed + target / 2)
			return 1 + (long)((double)count * target / (took - fixed));
	}
}

static void measure(const struct metric *metric, int samples, int64_t target)
{
	static double values[MOST_SAMPLES];
	current = metric->name;
	long count = calibrate(metric, target);
	int64_t start = now();
	for (int i = 0; i < samples; i++)
		values[i] = (double)metric->run(count, metric->size) / count;
	/* A faster kernel does more in that time, which a profile has to know. */
	printf("@work %s %ld %" PRId64 " %" PRId64 "\n", metric->name, samples * count, start, now());
	for (int i = 0; i < samples; i++)
		printf("@metric %s %.6g\n", metric->name, values[i]);
}

/* One CPU for everything, so that a context switch is one. The last usually takes the fewest interrupts. */
static void pin(void)
{
	cpu_set_t cpus;
	CHECK(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
	int last = CPU_SETSIZE - 1;
	while (!CPU_ISSET(last, &cpus))
		last--;
	CPU_ZERO(&cpus);
	CPU_SET(last, &cpus);
	CHECK(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
}

static int wanted(const char *name, char **names)
{
	for (char **each = names; *each; each++)
		if (!strcmp(*each, name))
			return 1;
	return !*names;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "exit")) /* what the exec benchmarks start */
		return 0;
	int samples = argc < 3 ? 0 : atoi(argv[1]);
	double milliseconds = argc < 3 ? 0 : atof(argv[2]);
	if (samples < 1 || samples > MOST_SAMPLES || !(milliseconds > 0)) {
		fprintf(stderr, "usage: syscall SAMPLES (1 to %d) MILLISECONDS [METRIC...]\n", MOST_SAMPLES);
		return 2;
	}
	/* Printed at the end, so that the reader does not wake during a measurement. */
	static char output[1 << 20];
	setvbuf(stdout, output, _IOFBF, sizeof output);
	pin();
	memset(buffer, 'k', sizeof buffer);
	for (const struct metric *const *list = lists; *list; list++)
		for (const struct metric *metric = *list; metric->name; metric++)
			if (wanted(metric->name, argv + 3))
				measure(metric, samples, milliseconds * 1e6);
	return 0;
}

/* Entering the kernel and leaving it again, and a control that does neither. */
#include "suite.h"

#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile long handled;
static sigjmp_buf escape;

/* A chain of dependent steps with no call, no branch to predict and no memory access. */
static int64_t user_loop(long count, long steps)
{
	uint64_t state = 1;
	int64_t took = TIME(count, for (long i = 0; i < steps; i++) {
		state = (state ^ state >> 29) * 0x9e3779b97f4a7c15;
		__asm__ volatile("" : "+r"(state));
	});
	CHECK(state != 0);
	return took;
}

static int64_t parent_id(long count, long size)
{
	(void)size;
	pid_t parent = getppid();
	return TIME(count, CHECK(getppid() == parent));
}

static int64_t read_clock(long count, long by_system_call)
{
	struct timespec time;
	if (by_system_call)
		return TIME(count, CHECK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &time) == 0));
	return TIME(count, CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0));
}

static int64_t yield(long count, long size)
{
	(void)size;
	return TIME(count, CHECK(sched_yield() == 0));
}

static void on_signal(int number)
{
	handled++;
	if (number == SIGSEGV)
		siglongjmp(escape, 1);
}

static const struct sigaction handler = {.sa_handler = on_signal, .sa_flags = SA_NODEFER};

static int64_t signal_install(long count, long size)
{
	(void)size;
	return TIME(count, CHECK(sigaction(SIGUSR1, &handler, NULL) == 0));
}

static int64_t signal_deliver(long count, long size)
{
	(void)size;
	pid_t self = getpid();
	CHECK(sigaction(SIGUSR1, &handler, NULL) == 0);
	handled = 0;
	int64_t took = TIME(count, CHECK(kill(self, SIGUSR1) == 0));
	CHECK(handled == count);
	return took;
}

static void touch(volatile char *page)
{
	if (!sigsetjmp(escape, 0))
		*page = 1;
}

static int64_t signal_fault(long count, long size)
{
	char *page = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(page != MAP_FAILED && sigaction(SIGSEGV, &handler, NULL) == 0);
	handled = 0;
	int64_t took = TIME(count, touch(page));
	CHECK(handled == count && signal(SIGSEGV, SIG_DFL) != SIG_ERR && munmap(page, size) == 0);
	return took;
}

const struct metric entry_metrics[] = {
	{"user_loop", user_loop, 100},
	{"getppid", parent_id, 0},
	{"clock_vdso", read_clock, 0},
	{"clock_syscall", read_clock, 1},
	{"sched_yield", yield, 0},
	{"signal_install", signal_install, 0},
	{"signal_deliver", signal_deliver, 0},
	{"signal_fault", signal_fault, PAGE},
	{0},
};

/* Making processes and threads, and switching between them. */
#include "suite.h"

#include <linux/futex.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void start_and_wait(int exec)
{
	pid_t child = fork();
	CHECK(child >= 0);
	if (!child) {
		CHECK(!exec || execl("/proc/self/exe", "syscall", "exit", (char *)NULL) == 0);
		_exit(0);
	}
	reap(child);
}

/* `size` more bytes of small pages make more page tables to copy. */
static int64_t fork_exit(long count, long size)
{
	char *extra = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(extra != MAP_FAILED);
	/* A kernel without huge pages does not know this advice. */
	CHECK(madvise(extra, size, MADV_NOHUGEPAGE) == 0 || errno == EINVAL || errno == ENOSYS);
	for (long offset = 0; offset < size; offset += PAGE)
		extra[offset] = 1;
	int64_t took = TIME(count, start_and_wait(0));
	CHECK(munmap(extra, size) == 0);
	return took;
}

static int64_t fork_exec(long count, long size)
{
	(void)size;
	return TIME(count, start_and_wait(1));
}

static void *nothing(void *argument)
{
	return argument;
}

static int64_t thread_create(long count, long size)
{
	(void)size;
	pthread_t thread;
	return TIME(count, CHECK(!pthread_create(&thread, NULL, nothing, NULL) && !pthread_join(thread, NULL)));
}

static int there[2], back[2];

static void *echo(void *argument)
{
	char byte;
	while (read(there[0], &byte, 1) == 1)
		CHECK(write(back[1], &byte, 1) == 1);
	return argument;
}

static void round_trip(void)
{
	char byte = 0;
	CHECK(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
}

/* Half a round trip of one byte through two pipes: a write, a switch and a read. */
static int64_t context_switch(long count, long threads)
{
	pthread_t thread = 0;
	pid_t child = 0;
	CHECK(pipe(there) == 0 && pipe(back) == 0);
	if (threads) {
		CHECK(!pthread_create(&thread, NULL, echo, NULL));
	} else if (!(child = fork())) {
		close(there[1]);
		echo(NULL);
		_exit(0);
	}
	CHECK(child >= 0);
	round_trip();
	int64_t took = TIME(count, round_trip());
	CHECK(close(there[1]) == 0);
	if (threads)
		CHECK(!pthread_join(thread, NULL));
	else
		reap(child);
	CHECK(close(there[0]) == 0 && close(back[0]) == 0 && close(back[1]) == 0);
	return took / 2;
}

static atomic_int holder;

static long futex(int operation, int value)
{
	return syscall(SYS_futex, &holder, operation | FUTEX_PRIVATE_FLAG, value, NULL, NULL, 0);
}

static int64_t futex_wake(long count, long size)
{
	(void)size;
	return TIME(count, CHECK(futex(FUTEX_WAKE, 1) == 0));
}

static void take_turn(int self)
{
	while (holder != self)
		CHECK(futex(FUTEX_WAIT, !self) == 0 || errno == EAGAIN || errno == EINTR);
	holder = !self;
	CHECK(futex(FUTEX_WAKE, 1) >= 0);
}

static void *partner(void *turns)
{
	for (long i = 0; i < *(long *)turns; i++)
		take_turn(1);
	return NULL;
}

static int64_t futex_switch(long count, long size)
{
	(void)size;
	pthread_t thread;
	long turns = count + 2;
	holder = 0;
	CHECK(!pthread_create(&thread, NULL, partner, &turns));
	take_turn(0);
	take_turn(0);
	int64_t took = TIME(count, take_turn(0));
	CHECK(!pthread_join(thread, NULL));
	return took / 2;
}

const struct metric task_metrics[] = {
	{"fork", fork_exit, PAGE},
	{"fork_4m", fork_exit, 4 << 20},
	{"exec", fork_exec, 0},
	{"thread", thread_create, 0},
	{"context_switch", context_switch, 0},
	{"thread_switch", context_switch, 1},
	{"futex_wake", futex_wake, 0},
	{"futex_switch", futex_switch, 0},
	{0},
};

/* Mappings and page faults. */
#include "suite.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* Operations that undo one another are timed in groups of this many, so that each is timed alone. */
enum { GROUP = 256 };
/* The kernel maps the cached neighbours of a file page within this span on a read fault. */
enum { FAULT_AROUND = 16 * PAGE };

static long smaller(long a, long b)
{
	return a < b ? a : b;
}

/* Too small for a huge page, at all sizes used here. */
static char *map(long size, int flags, int file)
{
	char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
	CHECK(start != MAP_FAILED);
	return start;
}

static int open_file(long size)
{
	int file = open("syscall-map", O_RDWR | O_CREAT | O_EXCL, 0600);
	CHECK(file >= 0 && write(file, buffer, size) == size && unlink("syscall-map") == 0);
	return file;
}

/* Mappings of a file, since neighbouring anonymous ones would be merged into one. */
static int64_t map_and_unmap(long count, long size, int time_unmap)
{
	int file = open_file(size), flags = MAP_SHARED | (time_unmap ? MAP_POPULATE : 0);
	char *maps[GROUP];
	int64_t mapping = 0, unmapping = 0;
	for (; count > 0; count -= GROUP) {
		long group = smaller(count, GROUP);
		mapping += TIME(group, maps[turn] = map(size, flags, file));
		unmapping += TIME(group, CHECK(munmap(maps[turn], size) == 0));
	}
	CHECK(close(file) == 0);
	return time_unmap ? unmapping : mapping;
}

static int64_t map_file(long count, long size)
{
	return map_and_unmap(count, size, 0);
}

static int64_t unmap_file(long count, long size)
{
	return map_and_unmap(count, size, 1);
}

static int64_t protect(long count, long size)
{
	char *start = map(size, MAP_PRIVATE | MAP_POPULATE, -1);
	int64_t took = TIME(count, CHECK(mprotect(start, size, turn & 1 ? PROT_READ | PROT_WRITE : PROT_READ) == 0));
	CHECK(munmap(start, size) == 0);
	return took;
}

enum fault { ANONYMOUS, FILE_READ, COPY_ON_WRITE };

static int64_t fault(long count, long kind)
{
	int file = kind == ANONYMOUS ? -1 : open_file(LARGEST);
	long stride = kind == FILE_READ ? 2 * FAULT_AROUND : PAGE, faults = LARGEST / stride;
	int64_t took = 0;
	for (; count > 0; count -= faults) {
		volatile char *start = map(LARGEST, MAP_PRIVATE, file);
		if (kind == FILE_READ)
			took += TIME(smaller(count, faults), CHECK(start[turn * stride] == buffer[turn * stride]));
		else
			took += TIME(smaller(count, faults), start[turn * stride] = 1);
		CHECK(munmap((char *)start, LARGEST) == 0);
	}
	CHECK(file < 0 || close(file) == 0);
	return took;
}

const struct metric memory_metrics[] = {
	{"mmap", map_file, PAGE},
	{"munmap_4k", unmap_file, PAGE},
	{"munmap_1m", unmap_file, 1 << 20},
	{"mprotect", protect, PAGE},
	{"fault_anon", fault, ANONYMOUS},
	{"fault_file", fault, FILE_READ},
	{"fault_cow", fault, COPY_ON_WRITE},
	{0},
};

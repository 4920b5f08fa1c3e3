/* Cached files and their metadata, in the working folder. */
#include "suite.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char name[] = "syscall-file";

static int create(long size)
{
	int file = open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
	CHECK(file >= 0 && write(file, buffer, size) == size);
	return file;
}

static int64_t discard(int file, int64_t took)
{
	CHECK(close(file) == 0 && unlink(name) == 0);
	return took;
}

static int64_t read_file(long count, long size)
{
	int file = create(size);
	return discard(file, TIME(count, CHECK(pread(file, buffer, size, 0) == size)));
}

static int64_t write_file(long count, long size)
{
	int file = create(size);
	return discard(file, TIME(count, CHECK(pwrite(file, buffer, size, 0) == size)));
}

static int64_t open_close(long count, long size)
{
	int file = create(size), again;
	return discard(file, TIME(count, CHECK((again = open(name, O_RDONLY)) >= 0 && close(again) == 0)));
}

static int64_t stat_path(long count, long size)
{
	int file = create(size);
	struct stat status;
	return discard(file, TIME(count, CHECK(stat(name, &status) == 0 && status.st_size == size)));
}

/* Called directly, because some versions of glibc turn fstat into a look-up of an empty path. */
static int64_t stat_open(long count, long size)
{
	int file = create(size);
	struct stat status;
	return discard(file, TIME(count, CHECK(syscall(SYS_fstat, file, &status) == 0 && status.st_size == size)));
}

static int64_t create_unlink(long count, long size)
{
	return TIME(count, discard(create(size), 0));
}

static int64_t rename_file(long count, long size)
{
	static const char other[] = "syscall-other";
	int file = create(size);
	return discard(file, TIME(count, CHECK(rename(name, other) == 0 && rename(other, name) == 0)) / 2);
}

static int64_t mkdir_rmdir(long count, long size)
{
	(void)size;
	return TIME(count, CHECK(mkdir(name, 0700) == 0 && rmdir(name) == 0));
}

const struct metric file_metrics[] = {
	{"read_1", read_file, 1},
	{"read_4k", read_file, 4 << 10},
	{"read_64k", read_file, 64 << 10},
	{"read_1m", read_file, 1 << 20},
	{"write_1", write_file, 1},
	{"write_4k", write_file, 4 << 10},
	{"write_64k", write_file, 64 << 10},
	{"write_1m", write_file, 1 << 20},
	{"open_close", open_close, 1},
	{"stat", stat_path, 1},
	{"fstat", stat_open, 1},
	{"create_unlink", create_unlink, 1},
	{"rename", rename_file, 1},
	{"mkdir_rmdir", mkdir_rmdir, 0},
	{0},
};

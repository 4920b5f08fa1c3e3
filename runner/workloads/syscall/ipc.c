/* Pipes and sockets, and waiting on many descriptors. */
#include "suite.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_WATCHED = 500 };

static void transfer(const int ends[2], long size)
{
	CHECK(write(ends[1], buffer, size) == size);
	for (long got; size; size -= got)
		CHECK((got = read(ends[0], buffer, size)) > 0);
}

/* A write and the read of it, in one process. */
static int64_t through(const int ends[2], long count, long size)
{
	transfer(ends, size);
	int64_t took = TIME(count, transfer(ends, size));
	CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
	return took;
}

static int64_t pipe_transfer(long count, long size)
{
	int ends[2];
	CHECK(pipe(ends) == 0);
	return through(ends, count, size);
}

static int64_t unix_transfer(long count, long size)
{
	int ends[2];
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	return through(ends, count, size);
}

/* A socket on a free loopback port, whose address is filled in. */
static int bound(int type, struct sockaddr_in *address)
{
	*address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t length = sizeof *address;
	int end = socket(AF_INET, type, 0);
	CHECK(end >= 0 && bind(end, address, length) == 0 && getsockname(end, address, &length) == 0);
	CHECK(type != SOCK_STREAM || listen(end, 1) == 0);
	return end;
}

static int connected(int type, const struct sockaddr_in *address)
{
	int end = socket(AF_INET, type, 0);
	CHECK(end >= 0 && connect(end, address, sizeof *address) == 0);
	return end;
}

static int64_t udp_transfer(long count, long size)
{
	struct sockaddr_in address;
	int receiver = bound(SOCK_DGRAM, &address);
	return through((int[]){receiver, connected(SOCK_DGRAM, &address)}, count, size);
}

static int64_t tcp_transfer(long count, long size)
{
	struct sockaddr_in address;
	int listener = bound(SOCK_STREAM, &address), sender = connected(SOCK_STREAM, &address);
	int receiver = accept(listener, NULL, NULL), yes = 1;
	CHECK(receiver >= 0 && close(listener) == 0);
	CHECK(setsockopt(sender, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) == 0);
	return through((int[]){receiver, sender}, count, size);
}

/* Closed by a reset, so that no port stays in TIME_WAIT to slow the next connection. */
static void connect_once(int listener, const struct sockaddr_in *address)
{
	struct linger reset = {.l_onoff = 1};
	int client = connected(SOCK_STREAM, address), server = accept(listener, NULL, NULL);
	CHECK(server >= 0 && setsockopt(client, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0);
	CHECK(close(client) == 0 && close(server) == 0);
}

static int64_t tcp_connect(long count, long size)
{
	(void)size;
	struct sockaddr_in address;
	int listener = bound(SOCK_STREAM, &address);
	int64_t took = TIME(count, connect_once(listener, &address));
	CHECK(close(listener) == 0);
	return took;
}

/* Descriptors that are all ready to be read: copies of one end of a pipe that holds a byte. */
static struct pollfd watched[MOST_WATCHED];

static void watch(long size)
{
	int ends[2];
	CHECK(pipe(ends) == 0 && write(ends[1], buffer, 1) == 1);
	for (long i = 0; i < size; i++) {
		watched[i] = (struct pollfd){.fd = dup(ends[0]), .events = POLLIN};
		CHECK(watched[i].fd >= 0 && watched[i].fd < FD_SETSIZE);
	}
	CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

static int64_t unwatch(long size, int64_t took)
{
	for (long i = 0; i < size; i++)
		CHECK(close(watched[i].fd) == 0);
	return took;
}

static int64_t wait_select(long count, long size)
{
	watch(size);
	fd_set set; /* every descriptor is ready, so select leaves the set as it was */
	FD_ZERO(&set);
	for (long i = 0; i < size; i++)
		FD_SET(watched[i].fd, &set);
	return unwatch(size, TIME(count, CHECK(select(watched[size - 1].fd + 1, &set, NULL, NULL, NULL) == size)));
}

static int64_t wait_poll(long count, long size)
{
	watch(size);
	return unwatch(size, TIME(count, CHECK(poll(watched, size, -1) == size)));
}

static int64_t wait_epoll(long count, long size)
{
	static struct epoll_event events[MOST_WATCHED];
	watch(size);
	int epoll = epoll_create1(0);
	for (long i = 0; i < size; i++)
		CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, watched[i].fd, &(struct epoll_event){.events = EPOLLIN}) == 0);
	int64_t took = TIME(count, CHECK(epoll_wait(epoll, events, size, -1) == size));
	CHECK(close(epoll) == 0);
	return unwatch(size, took);
}

const struct metric ipc_metrics[] = {
	{"pipe_1", pipe_transfer, 1},
	{"pipe_4k", pipe_transfer, 4 << 10},
	{"unix_1", unix_transfer, 1},
	{"unix_16k", unix_transfer, 16 << 10},
	{"udp_1", udp_transfer, 1},
	{"tcp_1", tcp_transfer, 1},
	{"tcp_16k", tcp_transfer, 16 << 10},
	{"tcp_connect", tcp_connect, 0},
	{"select_10", wait_select, 10},
	{"select_500", wait_select, MOST_WATCHED},
	{"poll_10", wait_poll, 10},
	{"poll_500", wait_poll, MOST_WATCHED},
	{"epoll_10", wait_epoll, 10},
	{"epoll_500", wait_epoll, MOST_WATCHED},
	{0},
};

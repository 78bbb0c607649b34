/* What the test programs share: checks, and a cluster of one node on eth0. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <hidra.h>

#define PATIENCE_MS 60000

#define CHECK(condition)                                                                  \
	do {                                                                              \
		if (!(condition)) {                                                       \
			fprintf(stderr, "%s:%d: not so: %s (errno: %m)\n", __FILE_NAME__, \
				__LINE__, #condition);                                    \
			exit(1);                                                          \
		}                                                                         \
	} while (0)

#define WORKS(call) CHECK((errno = 0, (call) >= 0))
#define FAILS(call, error) CHECK((errno = 0, (call) == -1 && errno == (error)))

static inline int open_device(int flags)
{
	int device;

	WORKS(device = open("/dev/hidra", flags));
	return device;
}

static inline struct hidra_event next_event(int device)
{
	struct pollfd polled = { .fd = device, .events = POLLIN };
	struct hidra_event event;

	CHECK(poll(&polled, 1, PATIENCE_MS) == 1);
	CHECK(read(device, &event, sizeof(event)) == sizeof(event));
	return event;
}

static inline struct hidra_event await_event(int device, uint32_t kind)
{
	for (;;) {
		struct hidra_event event = next_event(device);

		if (event.kind == kind)
			return event;
	}
}

/* A valid request for a cluster of one, with a new state file. It points into `self`. */
static inline struct hidra_up alone(struct hidra_node_entry *self)
{
	struct ifreq interface = { .ifr_name = "eth0" };
	int any_socket, state;

	WORKS(any_socket = socket(AF_UNIX, SOCK_DGRAM, 0));
	WORKS(ioctl(any_socket, SIOCGIFHWADDR, &interface));
	WORKS(close(any_socket));
	WORKS(state = open("/tmp", O_TMPFILE | O_RDWR, 0600));
	*self = (struct hidra_node_entry){ .id = 1, .votes = 1 };
	memcpy(self->address, interface.ifr_hwaddr.sa_data, 6);
	return (struct hidra_up){
		.name = "alone",
		.nodes = (uintptr_t)self,
		.node_count = 1,
		.node = 1,
		.tie_breaker = 1,
		.heartbeat_us = 30000,
		.lease_us = 2000000,
		.mtu = 1500,
		.ifindex = if_nametoindex("eth0"),
		.state_fd = state,
		.flags = HIDRA_UP_BOOTSTRAP,
	};
}

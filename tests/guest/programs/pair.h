/* A cluster of two nodes, each in a new network namespace, with two cables between them. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <time.h>

#include "port.h"

#define FIRST_IFINDEX 11
#define SECOND_IFINDEX 12
#define SERVICE 7

struct side {
	uint32_t id;
	int namespace, state;
	bool keyed, two_links;
};

/* What `Up`, `Reconfigure` and `SetKeys` point to. */
struct arrays {
	struct hidra_node_entry nodes[2];
	struct hidra_link_address second_link[2];
	struct hidra_key keys[2];
};

/* The lab's, which stretches the timing and the waits. */
static uint32_t slowdown = 1;

static inline time_t patience_from_now(void)
{
	return time(NULL) + PATIENCE_MS / 1000 * slowdown;
}

#define AWAIT(condition)                                                              \
	for (time_t end = patience_from_now(); !(condition); usleep(5000 * slowdown)) \
	CHECK(time(NULL) < end)

static inline void enter(const struct side *side)
{
	WORKS(setns(side->namespace, CLONE_NEWNET));
}

static inline int open_on(const struct side *side)
{
	enter(side);
	return open_device(O_RDWR | O_CLOEXEC);
}

static inline void run_ip(const struct side *side, const char *commands)
{
	FILE *ip;

	enter(side);
	CHECK((ip = popen("exec /usr/bin/ip -batch -", "we")));
	WORKS(fputs(commands, ip));
	CHECK(pclose(ip) == 0);
}

static inline void make_pair(struct side sides[2], bool keyed, bool two_links)
{
	char cables[500], *end = cables;

	for (uint32_t i = 0; i < 2; i++) {
		sides[i] = (struct side){ .id = i + 1, .keyed = keyed, .two_links = two_links };
		WORKS(unshare(CLONE_NEWNET));
		WORKS(sides[i].namespace = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
		WORKS(sides[i].state = open("/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
	}
	for (int link = 0; link < 2; link++)
		end += sprintf(end,
			       "link add eth%1$d index %2$d address 2:0:0:0:%1$d:1 up type veth peer "
			       "eth%1$d index %2$d address 2:0:0:0:%1$d:2 netns /proc/%3$d/fd/%4$d\n",
			       link, FIRST_IFINDEX + link, getpid(), sides[1].namespace);
	run_ip(&sides[0], cables);
	run_ip(&sides[1], "link set eth0 up\nlink set eth1 up\n");
}

static inline void fill_arrays(struct arrays *arrays)
{
	for (uint8_t i = 0; i < 2; i++) {
		uint8_t id = i + 1;

		arrays->nodes[i] = (struct hidra_node_entry){
			.id = id,
			.votes = 1,
			.address = { 2, 0, 0, 0, 0, id },
		};
		arrays->second_link[i] = (struct hidra_link_address){ .address = { 2, 0, 0, 0, 1, id } };
		memset(&arrays->keys[i], id, sizeof(arrays->keys[i]));
	}
}

static inline struct hidra_up valid_up(const struct side *side, struct arrays *arrays)
{
	fill_arrays(arrays);
	return (struct hidra_up){
		.name = "pair",
		.nodes = (uintptr_t)arrays->nodes,
		.node_count = 2,
		.node = side->id,
		.tie_breaker = 1,
		.heartbeat_us = 25000 * slowdown,
		.lease_us = 400000 * slowdown,
		.mtu = 1500,
		.ifindex = FIRST_IFINDEX,
		.state_fd = side->state,
		.flags = HIDRA_UP_BOOTSTRAP,
		.keys = side->keyed ? (uintptr_t)arrays->keys : 0,
		.key_count = side->keyed,
		.second_ifindex = side->two_links ? SECOND_IFINDEX : 0,
		.second_link = side->two_links ? (uintptr_t)arrays->second_link : 0,
	};
}

static inline void take_down(const struct side *side)
{
	int device = open_on(side);

	WORKS(ioctl(device, HIDRA_IOC_DOWN, &(struct hidra_down){ 0 }));
	WORKS(close(device));
}

static inline void bring_up(const struct side *side)
{
	struct arrays arrays;
	struct hidra_up up = valid_up(side, &arrays);
	int device = open_on(side);

	WORKS(ioctl(device, HIDRA_IOC_UP, &up));
	WORKS(close(device));
}

static inline struct hidra_status status_of(const struct side *side)
{
	struct hidra_status status = { 0 };
	int device = open_on(side);

	WORKS(ioctl(device, HIDRA_IOC_STATUS, &status));
	WORKS(close(device));
	return status;
}

static inline bool is_whole(const struct side *side)
{
	struct hidra_status status = status_of(side);

	return status.member_count == 2 && status.flags & HIDRA_STATUS_OPEN;
}

static inline void forget_cluster(const struct side sides[2])
{
	for (int i = 0; i < 2; i++) {
		take_down(&sides[i]);
		WORKS(ftruncate(sides[i].state, 0));
	}
}

/* Starts a new cluster, whatever became of the last. */
static inline void form_cluster(const struct side sides[2])
{
	forget_cluster(sides);
	for (int i = 0; i < 2; i++)
		bring_up(&sides[i]);
	AWAIT(is_whole(&sides[0]) && is_whole(&sides[1]));
}

/* A view change may come between the two ends, so this can fail on a healthy pair. */
static inline bool passes_a_message(const struct side sides[2])
{
	struct hidra_port_open receiver = { 0 }, sender = { 0 };
	int to = open_on(&sides[0]), from = open_on(&sides[1]);
	struct {
		struct hidra_delivery header;
		char text[8];
	} got;
	bool passed = !ioctl(to, HIDRA_IOC_PORT_OPEN, &receiver) &&
		      !ioctl(from, HIDRA_IOC_PORT_OPEN, &sender) &&
		      send_one(from, receiver.address, "working", 8) == 1 &&
		      !receive_one(to, &got, sizeof(got), PATIENCE_NS) &&
		      got.header.kind == HIDRA_DELIVERY_MESSAGE;

	CHECK(!passed || !strcmp(got.text, "working"));
	WORKS(close(to));
	WORKS(close(from));
	return passed;
}

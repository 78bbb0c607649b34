/* Every request of the ABI, and a valid argument for each on a node of pair.h. */
#pragma once

#include "random.h"
#include "pair.h"

#define NAMED(name) { HIDRA_IOC_##name, #name }

static const struct request {
	unsigned long code;
	const char *name;
} REQUESTS[] = {
	NAMED(VERSION),	      NAMED(STATUS),	    NAMED(COUNTERS),	  NAMED(REWIND),
	NAMED(STEP_REGISTER), NAMED(STEP_COMPLETE), NAMED(STEP_DROP),	  NAMED(PORT_OPEN),
	NAMED(PORT_CLOSE),    NAMED(PORT_SEND),	    NAMED(PORT_RECEIVE),  NAMED(PORT_WATCH),
	NAMED(PORT_CHECK_IN), NAMED(GROUP_JOIN),    NAMED(GROUP_LEAVE),	  NAMED(PORT_LIST),
	NAMED(GROUP_LIST),    NAMED(PORT_EXCHANGE), NAMED(LINK_LIST),	  NAMED(SET_KEYS),
	NAMED(UP),	      NAMED(DOWN),	    NAMED(RECONFIGURE),
	/* It ends the pair's cluster, so it comes last. */
	NAMED(FORCE_QUORUM),
};

#define MESSAGE_BYTES 20000

/* A request, and all that it points to. */
struct room {
	union {
		struct hidra_up up;
		struct hidra_step_register step;
		struct hidra_step_complete complete;
		struct hidra_step_drop drop;
		struct hidra_port_open open;
		struct hidra_port_send send;
		struct hidra_port_receive receive;
		struct hidra_port_exchange exchange;
		struct hidra_port_watch watch;
		struct hidra_group_join join;
		struct hidra_group_leave leave;
		struct hidra_port_list list;
		struct hidra_set_keys keys;
		struct hidra_reconfigure reconfigure;
		struct hidra_force_quorum force;
		uint8_t bytes[_IOC_SIZEMASK + 1];
	};
	struct arrays arrays;
	struct hidra_outgoing messages[3];
	uint8_t data[2 * MESSAGE_BYTES];
};

/* What earlier requests and events gave to a descriptor. */
struct handles {
	_Atomic uint32_t registration, view, membership;
};

static inline struct hidra_reconfigure valid_reconfigure(const struct side *side, struct arrays *arrays)
{
	struct hidra_up up = valid_up(side, arrays);

	arrays->nodes[0].votes = 2;
	return (struct hidra_reconfigure){
		.nodes = up.nodes,
		.second_link = up.second_link,
		.node_count = up.node_count,
		.tie_breaker = up.tie_breaker,
		.heartbeat_us = up.heartbeat_us,
		.lease_us = up.lease_us,
	};
}

/* A request that is not named here is valid when it is all zeros. */
static inline void fill(struct room *room, unsigned long code, const struct side *side,
			const struct handles *handles, uint64_t timeout_ns)
{
	static const uint32_t lengths[] = { MESSAGE_BYTES, 100, 0 };
	struct hidra_address peer = { .node = 3 - side->id, .port = SERVICE };

	memset(room->bytes, 0, _IOC_SIZE(code));
	switch (code) {
	case HIDRA_IOC_UP:
		room->up = valid_up(side, &room->arrays);
		break;
	case HIDRA_IOC_STEP_REGISTER:
		room->step = (struct hidra_step_register){ .step = 1, .deadline_ms = 100 * slowdown };
		break;
	case HIDRA_IOC_STEP_COMPLETE:
		room->complete.registration = handles->registration;
		room->complete.view = handles->view;
		break;
	case HIDRA_IOC_STEP_DROP:
		room->drop.registration = handles->registration;
		break;
	case HIDRA_IOC_PORT_OPEN:
		room->open.service = SERVICE;
		break;
	case HIDRA_IOC_PORT_EXCHANGE:
		room->exchange.receive = (struct hidra_port_receive){
			.buffer = (uintptr_t)room->data,
			.capacity = sizeof(room->data),
			.timeout_ns = timeout_ns,
		};
		/* It starts with a send. */
		__attribute__((fallthrough));
	case HIDRA_IOC_PORT_SEND:
		for (size_t i = 0; i < COUNT(room->messages); i++)
			room->messages[i] = (struct hidra_outgoing){ peer, lengths[i], (uintptr_t)room->data };
		room->send.messages = (uintptr_t)room->messages;
		room->send.count = COUNT(room->messages);
		room->send.timeout_ns = timeout_ns;
		break;
	case HIDRA_IOC_PORT_RECEIVE:
		room->receive.buffer = (uintptr_t)room->data;
		room->receive.capacity = sizeof(room->data);
		room->receive.timeout_ns = timeout_ns;
		break;
	case HIDRA_IOC_PORT_WATCH:
		room->watch = (struct hidra_port_watch){ .timeout_ns = timeout_ns, .address = peer };
		break;
	case HIDRA_IOC_GROUP_JOIN:
		room->join.name[0] = 'a' + below(4);
		break;
	case HIDRA_IOC_GROUP_LEAVE:
		room->leave.membership = handles->membership;
		break;
	/* The three have one layout. */
	case HIDRA_IOC_PORT_LIST:
	case HIDRA_IOC_GROUP_LIST:
	case HIDRA_IOC_LINK_LIST:
		room->list = (struct hidra_port_list){ .entries = (uintptr_t)room->data, .capacity = 16 };
		break;
	case HIDRA_IOC_SET_KEYS:
		fill_arrays(&room->arrays);
		room->keys = (struct hidra_set_keys){ .keys = (uintptr_t)room->arrays.keys, .key_count = 2 };
		break;
	case HIDRA_IOC_RECONFIGURE:
		room->reconfigure = valid_reconfigure(side, &room->arrays);
		break;
	case HIDRA_IOC_FORCE_QUORUM:
		room->force.survivors.words[0] = 1 << (side->id - 1);
		break;
	}
}

/* Takes note of what a request that worked gave back. */
static inline void keep_handles(struct handles *handles, unsigned long code, const struct room *room)
{
	if (code == HIDRA_IOC_STEP_REGISTER)
		handles->registration = room->step.registration;
	if (code == HIDRA_IOC_GROUP_JOIN)
		handles->membership = room->join.membership;
}

/* Fails when the module has a request that the list lacks. With no argument, none takes effect. */
static inline void check_that_the_list_is_complete(void)
{
	int device = open_device(O_RDWR);
	size_t known = 0;

	for (int number = 0; number <= _IOC_NRMASK; number++) {
		CHECK(ioctl(device, _IOWR(HIDRA_IOC_MAGIC, number, uint64_t), NULL) == -1);
		known += errno != ENOTTY;
	}
	CHECK(known == COUNT(REQUESTS));
	WORKS(close(device));
}

static inline void write_file(const char *path, const char *text)
{
	int file;

	WORKS(file = open(path, O_WRONLY));
	WORKS(write(file, text, strlen(text)));
	WORKS(close(file));
}
